"""Export a Whisper run both ways, and score each export with its tool's default decoding.

    python -m scripts.benchmark.exports RUN [--quantization int8]

The clips are those of the run's `final` score. Needs the ct2 extra.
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
from eartune.audio import Samples, load_audio
from eartune.messages import quiet_models
from eartune.runs import RunFolder
from eartune.scoring import make_normalizer, score_clip, total_score


def wer(run: RunFolder, hear: Callable[[Samples], str]) -> float:
    places, normalizer = run.read_audio_places("final"), make_normalizer()
    scored = [
        score_clip(c.id, c.speaker, c.reference, hear(load_audio(*places[c.id])), normalizer)
        for c in run.read_predictions("final")
    ]
    return total_score(scored, normalizer.name).wer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=RunFolder)
    parser.add_argument("--quantization", help="of the ct2 export")
    options = parser.parse_args()
    run = options.run
    with quiet_models(), tempfile.TemporaryDirectory() as folder:
        hf_path, ct2_path = Path(folder, "hf"), Path(folder, "ct2")
        eartune.export(run.path, hf_path)
        eartune.export(run.path, ct2_path, format="ct2", quantization=options.quantization)
        hf: Any = pipeline("automatic-speech-recognition", str(hf_path))
        ct2 = WhisperModel(str(ct2_path), cpu_threads=torch.get_num_threads())
        result = {
            "final_wer": run.read_summary().final["wer"],
            "ct2_wer": wer(run, lambda audio: "".join(s.text for s in ct2.transcribe(audio)[0])),
            "hf_wer": wer(run, lambda audio: hf(audio)["text"]),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
