"""Export a Whisper run both ways, and score each export with its tool's default decoding.

    python -m scripts.benchmark.exports RUN [--quantization int8]

The clips are the run's test clips. Needs the ct2 extra.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from faster_whisper import WhisperModel
from transformers import pipeline

import eartune
from eartune.audio.decoding import SAMPLE_RATE_HZ, Samples, load_audio
from eartune.console import quiet_models
from eartune.runs import RunFolder
from eartune.scoring import ScoredClip, make_normalizer, score_clip, total_score
from scripts.benchmark.subset import spread


def choose_clips(
    run: RunFolder, count: int | None, max_seconds: float | None
) -> list[tuple[ScoredClip, Samples]]:
    """Short clips are few, so with `max_seconds` those of the validation split count too."""
    clips = []
    for name in ["final", "best_validation"] if max_seconds else ["final"]:
        places = run.read_audio_places(name)
        clips += [(clip, load_audio(*places[clip.id])) for clip in run.read_predictions(name)]
    if max_seconds:
        clips = [(c, audio) for c, audio in clips if len(audio) <= max_seconds * SAMPLE_RATE_HZ]
    return spread(clips, count) if count else clips


def wer(clips: list[tuple[ScoredClip, Samples]], hear: Callable[[Samples], str] | None) -> float:
    """Of what `hear` writes; without it, of what the run did."""
    normalizer = make_normalizer()
    scored = [
        score_clip(c.id, c.speaker, c.reference, hear(audio) if hear else c.hypothesis, normalizer)
        for c, audio in clips
    ]
    return round(total_score(scored, normalizer.name).wer, 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=RunFolder)
    parser.add_argument("--quantization", help="of the ct2 export")
    parser.add_argument("--clips", type=int, help="how many, spread over the split")
    parser.add_argument("--max-seconds", type=float, help="only clips as short as this")
    options = parser.parse_args()
    run, clips = options.run, choose_clips(options.run, options.clips, options.max_seconds)
    with quiet_models(), tempfile.TemporaryDirectory() as folder:
        hf_path, ct2_path = Path(folder, "hf"), Path(folder, "ct2")
        eartune.export(run.path, hf_path)
        eartune.export(run.path, ct2_path, format="ct2", quantization=options.quantization)
        hf: Any = pipeline("automatic-speech-recognition", str(hf_path))
        ct2 = WhisperModel(str(ct2_path), cpu_threads=torch.get_num_threads())
        result = {
            "clips": len(clips),
            "own_wer": wer(clips, None),
            "ct2_wer": wer(clips, lambda audio: "".join(s.text for s in ct2.transcribe(audio)[0])),
            "hf_wer": wer(clips, lambda audio: hf(audio)["text"]),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
