"""Check that a Whisper run still handles long audio, timestamps and silence.

    python -m scripts.benchmark.long_audio RUN_OR_MODEL CORPUS [--speakers NAME...]

Each speaker's clips are joined into one recording. Stock transformers decodes it from the export.
"""

import argparse
import json
import re
import tempfile
from collections import defaultdict
from itertools import accumulate, chain
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from eartune.audio.decoding import SAMPLE_RATE_HZ, Samples
from eartune.console import quiet_models
from eartune.corpora import load_clip, prepare_evaluation
from eartune.inference.export import export_model
from eartune.inference.subtitles import to_srt
from eartune.inference.transcriber import Transcriber
from eartune.scoring import make_normalizer, score_clip, total_score

SILENCE_SECONDS = 10


class StockWhisper:
    def __init__(self, folder: Path) -> None:
        self.model: Any = WhisperForConditionalGeneration.from_pretrained(folder)
        self.processor: Any = WhisperProcessor.from_pretrained(folder)

    def hear(self, audio: Samples, *, timestamps: bool) -> str:
        is_long = len(audio) > self.processor.feature_extractor.n_samples
        inputs = self.processor(
            audio,
            sampling_rate=SAMPLE_RATE_HZ,
            return_tensors="pt",
            return_attention_mask=True,
            **({"truncation": False, "padding": "longest"} if is_long else {}),
        )
        tokens = self.model.generate(**inputs, language="en", return_timestamps=timestamps)
        return str(self.processor.batch_decode(tokens, skip_special_tokens=True)[0]).strip()


def wer(pairs: list[tuple[str, str]]) -> float:
    normalizer = make_normalizer()
    return total_score([score_clip("", None, *pair, normalizer) for pair in pairs], "").wer


def srt_times(srt: str) -> list[float]:
    stamps = re.findall(r"(\d+):(\d\d):(\d\d),(\d{3})", srt)
    return [3600 * int(h) + 60 * int(m) + int(s) + int(ms) / 1000 for h, m, s, ms in stamps]


def cues_that_open_clips(clip_texts: list[str], cue_texts: list[str]) -> list[int]:
    """For each clip but the first, the cue that holds its first word."""
    normalize = make_normalizer()
    said, heard = ([normalize(text).split() for text in texts] for texts in (clip_texts, cue_texts))
    cue_of_word = [cue for cue, words in enumerate(heard) for _ in words]
    position = {
        index: min(edit.dest_start + index - edit.src_start, edit.dest_end, len(cue_of_word) - 1)
        for edit in Levenshtein.opcodes([*chain(*said)], [*chain(*heard)])
        for index in range(edit.src_start, edit.src_end)
    }
    return [cue_of_word[position[first]] for first in accumulate(map(len, said[:-1]))]


def measure(model: str, corpus: str, speakers: list[str], folder: Path) -> dict[str, Any]:
    by_speaker = defaultdict(list)
    for clip in prepare_evaluation(corpus).utterances:
        speaker = clip.speaker or Path(clip.id).name.partition("-")[0]  # as in LibriSpeech's ids
        if not speakers or speaker in speakers:
            by_speaker[speaker].append(clip)
    export_model(model, folder / "export")
    stock, transcriber = StockWhisper(folder / "export"), Transcriber(model, language="en")

    separate: list[tuple[str, str]] = []
    long_form, subtitled, join_errors, in_order, seconds = [], [], [], True, 0.0
    for clips in by_speaker.values():
        waveforms = [load_clip(clip) for clip in clips]
        heard = transcriber_texts(transcriber, waveforms, folder)
        separate += zip((clip.text for clip in clips), heard, strict=True)
        recording, said = np.concatenate(waveforms), " ".join(clip.text for clip in clips)
        seconds += len(recording) / SAMPLE_RATE_HZ
        long_form.append((said, stock.hear(recording, timestamps=True)))
        soundfile.write(folder / "joined.wav", recording, SAMPLE_RATE_HZ, "FLOAT")
        segments = list(transcriber.segments(folder / "joined.wav"))
        subtitled.append((said, " ".join(segment.text for segment in segments)))
        times = srt_times(to_srt(segments))
        in_order &= times == sorted(times)
        joins = np.cumsum([len(waveform) for waveform in waveforms[:-1]]) / SAMPLE_RATE_HZ
        cues = cues_that_open_clips([clip.text for clip in clips], [s.text for s in segments])
        for join, cue in zip(joins, cues, strict=True):
            join_errors.append(min(abs(join - time) for time in times[2 * cue : 2 * cue + 2]))

    silence = np.zeros(SILENCE_SECONDS * SAMPLE_RATE_HZ, np.float32)
    return {
        "seconds": round(seconds),
        "separate_wer": round(wer(separate), 4),
        "long_form_wer": round(wer(long_form), 4),
        "srt_wer": round(wer(subtitled), 4),
        "srt_in_order": in_order,
        "joins": len(join_errors),
        "joins_within_a_second": int(sum(error <= 1 for error in join_errors)),
        "worst_join_seconds": round(float(max(join_errors)), 2),
        "on_silence": [stock.hear(silence, timestamps=timed)[:80] for timed in (False, True)],
    }


def transcriber_texts(transcriber: Transcriber, clips: list[Samples], folder: Path) -> list[str]:
    texts = []
    for clip in clips:
        soundfile.write(folder / "clip.wav", clip, SAMPLE_RATE_HZ, "FLOAT")
        texts.append(transcriber.text(folder / "clip.wav"))
    return texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("corpus", help="of English speech")
    parser.add_argument("--speakers", nargs="+", default=[], help="default: all")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(json.dumps(measure(options.model, options.corpus, options.speakers, Path(folder))))


if __name__ == "__main__":
    with quiet_models():
        main()
