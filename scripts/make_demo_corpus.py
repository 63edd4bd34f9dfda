"""Make the demo corpus: synthetic air-traffic radio calls over a narrow, noisy channel.

Needs the `espeak-ng` program and `pip install piper-tts`. Run from the project's root:

    python scripts/make_demo_corpus.py src/eartune/demo

The sentences and the channel are seeded. Piper draws its own noise, so its clips differ slightly
from one run to the next.
"""

import argparse
import functools
import io
import json
import random
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Samples = NDArray[np.float64]

RADIO_RATE_HZ = 8_000
PASSBAND_HZ = (300, 3_000)
SIGNAL_TO_NOISE_DB = (16, 24)
OPUS_COMPRESSION = 0.94  # about 20 kbit/s

# No voice is in two splits.
SPLITS = {
    "train": (
        152,
        ["piper:en_US-ljspeech", "piper:en_GB-cori", "espeak:en-us+m3", "espeak:en-gb+f2"],
    ),
    "val": (24, ["espeak:en-us+m2", "espeak:en-gb+f1"]),
    "test": (40, ["piper:en_US-john", "espeak:en-gb+f4"]),
}
PIPER_QUALITY = {"en_US-ljspeech": "medium", "en_US-john": "medium", "en_GB-cori": "high"}

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "niner"]
LETTERS = ["alpha", "bravo", "charlie", "delta", "echo", "foxtrot"]
LETTERS += ["kilo", "lima", "papa", "romeo", "sierra", "tango"]
OPERATORS = ["kestrel", "skylark", "redwing", "osprey", "petrel"]
INSTRUCTIONS = [
    "turn {side} heading {heading}",
    "line up runway {runway}",
    "cleared to land runway {runway}",
    "cleared for takeoff",
    "hold short of {letter}",
    "taxi via {letter}",
    "vacate {side} at {letter}",
    "descend level {digit} zero",
    "squawk ident",
    "report {side} downwind",
    "go around",
    "contact tower",
]


def radio_call(instruction: str, draw: random.Random) -> str:
    def spell(number: int, width: int) -> str:
        return " ".join(DIGITS[int(digit)] for digit in f"{number:0{width}}")

    call_sign = f"{draw.choice(OPERATORS)} {draw.choice(DIGITS)} {draw.choice(LETTERS)}"
    details = instruction.format(
        side=draw.choice(["left", "right"]),
        heading=spell(10 * draw.randint(1, 36), 3),
        runway=spell(draw.randint(1, 36), 2),
        letter=draw.choice(LETTERS),
        digit=draw.choice(DIGITS[4:]),
    )
    return f"{call_sign} {details}".capitalize()


@functools.cache
def piper_voice(name: str) -> Any:
    from piper import PiperVoice

    locale, speaker = name.split("-")
    quality = PIPER_QUALITY[name]
    file = f"en/{locale}/{speaker}/{quality}/{name}-{quality}.onnx"
    return PiperVoice.load(
        hf_hub_download("rhasspy/piper-voices", file),
        hf_hub_download("rhasspy/piper-voices", f"{file}.json"),
    )


def speak(text: str, voice: str, draw: random.Random) -> Samples:
    engine, name = voice.split(":")
    if engine == "piper":
        from piper import SynthesisConfig

        pace = SynthesisConfig(length_scale=draw.uniform(0.85, 1.0))
        chunks = list(piper_voice(name).synthesize(text, pace))
        samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
        rate_hz = chunks[0].sample_rate
    else:
        words_per_minute, pitch = draw.randint(165, 195), draw.randint(35, 65)
        command = ["espeak-ng", "-v", name, "-s", str(words_per_minute), "-p", str(pitch), "-z"]
        wave = subprocess.run([*command, "--stdout", text], capture_output=True, check=True).stdout
        samples, rate_hz = soundfile.read(io.BytesIO(wave))
    return np.asarray(soxr.resample(samples, rate_hz, RADIO_RATE_HZ), np.float64)


def band_pass(samples: Samples) -> Samples:
    frequencies_hz = np.fft.rfftfreq(len(samples), 1 / RADIO_RATE_HZ)
    passes = (frequencies_hz >= PASSBAND_HZ[0]) & (frequencies_hz <= PASSBAND_HZ[1])
    return np.fft.irfft(np.fft.rfft(samples) * passes, len(samples))


def transmit(speech: Samples, noise: np.random.Generator) -> Samples:
    """An overdriven microphone, a narrow band and hiss."""
    voice = band_pass(np.tanh(2 * np.pad(speech, RADIO_RATE_HZ // 10) / np.abs(speech).max()))
    hiss = band_pass(noise.standard_normal(len(voice)))
    hiss *= voice.std() / hiss.std() * 10 ** (-noise.uniform(*SIGNAL_TO_NOISE_DB) / 20)
    received: Samples = 0.7 * (voice + hiss) / np.abs(voice + hiss).max()
    return received


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    draw, noise = random.Random(0), np.random.default_rng(0)
    spoken: set[str] = set()  # no sentence is said twice, in any split
    for split, (clip_count, voices) in SPLITS.items():
        lines = []
        for index in range(clip_count):
            instruction = INSTRUCTIONS[index % len(INSTRUCTIONS)]
            while (text := radio_call(instruction, draw)) in spoken:
                pass
            spoken.add(text)
            voice = voices[(index + index // len(INSTRUCTIONS)) % len(voices)]
            samples = transmit(speak(text, voice, draw), noise)
            file = f"audio/{split}-{index:03}.ogg"
            soundfile.write(
                folder / file, samples, RADIO_RATE_HZ, "OPUS", compression_level=OPUS_COMPRESSION
            )
            clip = {"audio_filepath": file, "duration": round(len(samples) / RADIO_RATE_HZ, 3)}
            lines.append(json.dumps({**clip, "text": text, "speaker": voice, "language": "en"}))
        (folder / f"{split}.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
