"""Score a run's adapter with transformers, PEFT and jiwer alone, and compare with its own score.

    python scripts/score_with_stock_tools.py RUN [CLIPS]

It imports nothing from eartune. It suits English corpora whose clips are whole files.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

import jiwer
import soundfile
import soxr
from peft import PeftConfig, PeftModel
from transformers import WhisperForConditionalGeneration, WhisperProcessor

BATCH_CLIPS = 16
EDITS = ("substitutions", "deletions", "insertions")


def normalize(text: str) -> str:
    return " ".join(re.findall(r"\w+(?:'\w+)*", text.lower().replace("’", "'")))


def read_audio(path: str) -> Any:
    samples, rate_hz = soundfile.read(path, dtype="float32")
    return samples if rate_hz == 16_000 else soxr.resample(samples, rate_hz, 16_000)


def main() -> None:
    run = Path(sys.argv[1])
    adapter = run / "adapters" / "best"
    base_name = str(PeftConfig.from_pretrained(str(adapter)).base_model_name_or_path)
    base = WhisperForConditionalGeneration.from_pretrained(base_name)
    base_bytes = sum(p.numel() * p.element_size() for p in base.parameters())
    model = PeftModel.from_pretrained(base, adapter)
    processor = WhisperProcessor.from_pretrained(base_name)

    lines = (run / "predictions" / "final.jsonl").read_bytes().splitlines()
    count = int(sys.argv[2]) if sys.argv[2:] else len(lines)
    clips = [json.loads(line) for line in lines[:: max(len(lines) // count, 1)]]
    heard: list[str] = []
    for start in range(0, len(clips), BATCH_CLIPS):
        audio = [read_audio(clip["audio"]) for clip in clips[start : start + BATCH_CLIPS]]
        features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
        tokens = model.generate(input_features=features, language="en", task="transcribe")
        heard += processor.batch_decode(tokens, skip_special_tokens=True)

    pairs = zip(heard, clips, strict=True)
    result = {
        "stock_wer": jiwer.wer(
            [normalize(c["reference"]) for c in clips], [*map(normalize, heard)]
        ),
        "final_wer": sum(clip[edit] for clip in clips for edit in EDITS)
        / sum(clip["words"] for clip in clips),
        "transcripts_that_differ": sum(text.strip() != clip["hypothesis"] for text, clip in pairs),
        "adapter_share_of_base": sum(f.stat().st_size for f in adapter.iterdir()) / base_bytes,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
