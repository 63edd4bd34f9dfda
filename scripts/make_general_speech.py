"""Make the general speech that ships with eartune: varied sentences in many languages and voices.

Needs the `espeak-ng` program and `pip install piper-tts`. Run from the project's root:

    python -m scripts.make_general_speech src/eartune/general_speech

These voices speak most languages badly, so each sentence is said several times, and the take that
Whisper hears best is kept. All is seeded but Piper's own noise, so its clips differ slightly
from one run to the next.
"""

import argparse
import io
import subprocess
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
import yaml
from numpy.random import Generator

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.batching.noises import make_noise
from eartune.recognizers import WhisperRecognizer
from eartune.scoring import make_normalizer, score_clip
from scripts.make_demo_corpus import PIPER_QUALITY, Samples, piper_voice

SENTENCES_FILE = Path(__file__).with_name("general_sentences.yaml")
ESPEAK_VARIANTS = ("f1", "f2", "f2", "f3", "f4", "m2", "m3")
ESPEAK_NAMES = {"zh": "cmn"}
# Piper's voices are English. Given another language's phonemes they sound natural but foreign.
OTHER_LANGUAGE_TAKES = {"replayed": 6, "held_out": 18}
TAKES_PER_PIPER_TAKE = 6
LISTENER = "openai/whisper-tiny"
SIGNAL_TO_NOISE_DB = {"replayed": (18, 45), "held_out": (35, 45)}
OPUS_COMPRESSION = 0.91  # about 28 kbit/s


def piper_speech(text: str, language: str, random: Generator) -> Samples:
    from piper import SynthesisConfig

    names = list(PIPER_QUALITY) if language == "en" else ["en_US-ljspeech", "en_US-john"]
    voice = piper_voice(str(random.choice(names)))
    own_language = voice.config.espeak_voice
    if language != "en":
        voice.config.espeak_voice = ESPEAK_NAMES.get(language, language)
    chunks = list(voice.synthesize(text, SynthesisConfig(length_scale=random.uniform(0.9, 1.1))))
    voice.config.espeak_voice = own_language
    samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
    # Another rate moves the pitch and the formants together, as another speaker's would be.
    rate_hz = chunks[0].sample_rate * random.uniform(0.88, 1.12)
    return np.asarray(soxr.resample(samples, rate_hz, SAMPLE_RATE_HZ), np.float64)


def espeak_speech(text: str, language: str, random: Generator) -> Samples:
    voice = f"{ESPEAK_NAMES.get(language, language)}+{random.choice(ESPEAK_VARIANTS)}"
    words_per_minute, pitch = random.integers(125, 165), random.integers(35, 65)
    command = ["espeak-ng", "-v", voice, "-s", str(words_per_minute), "-p", str(pitch)]
    wave = subprocess.run([*command, "--stdout", text], capture_output=True, check=True).stdout
    samples, rate_hz = soundfile.read(io.BytesIO(wave))
    return np.asarray(soxr.resample(samples, rate_hz, SAMPLE_RATE_HZ), np.float64)


@torch.no_grad()
def clearest(takes: list[Samples], text: str, language: str, whisper: WhisperRecognizer) -> Samples:
    encoded = whisper.encode([take.astype(np.float32) for take in takes], [language] * len(takes))
    errors = [
        score_clip("", None, text, heard.text, make_normalizer(), language).character_errors
        for heard in whisper.transcribe(encoded)
    ]
    return takes[int(np.argmin(errors))]


def record(speech: Samples, signal_to_noise_db: float, random: Generator) -> Samples:
    """With pauses around it, something in the background, and any level."""
    padded = np.pad(speech, (random.uniform(0.05, 0.4, 2) * SAMPLE_RATE_HZ).astype(int))
    noise = make_noise(len(padded), random).astype(np.float64)
    mixed = padded + noise * speech.std() / noise.std() * 10 ** (-signal_to_noise_db / 20)
    recorded: Samples = mixed / np.abs(mixed).max() * 10 ** (random.uniform(-20, -2) / 20)
    return recorded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder, random = parser.parse_args().folder, np.random.default_rng(0)
    whisper = WhisperRecognizer(LISTENER)
    for part, by_language in yaml.safe_load(SENTENCES_FILE.read_bytes()).items():
        for language, texts in by_language.items():
            (folder / part / language).mkdir(parents=True, exist_ok=True)
            count = 1 if language == "en" else OTHER_LANGUAGE_TAKES[part]
            speakers = [
                espeak_speech if n % TAKES_PER_PIPER_TAKE else piper_speech for n in range(count)
            ]
            for index, text in enumerate(texts):
                takes = [
                    record(
                        speak(text, language, random),
                        random.uniform(*SIGNAL_TO_NOISE_DB[part]),
                        random,
                    )
                    for speak in speakers
                ]
                soundfile.write(
                    folder / part / language / f"{index:02}.ogg",
                    clearest(takes, text, language, whisper),
                    SAMPLE_RATE_HZ,
                    "OPUS",
                    compression_level=OPUS_COMPRESSION,
                )


if __name__ == "__main__":
    main()
