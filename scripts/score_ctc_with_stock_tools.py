"""Decode a CTC or transducer run's test clips by transformers alone, and list those that differ.

    python scripts/score_ctc_with_stock_tools.py RUN

It imports nothing from eartune, and checks the base model. The clips must be whole 16 kHz files.
"""

import json
import sys
from pathlib import Path

import soundfile
import torch
from transformers import AutoConfig, AutoModelForCTC, AutoModelForTDT, AutoProcessor


def main() -> None:
    run = Path(sys.argv[1])
    name = json.loads((run / "provenance.json").read_bytes())["model"]["name"]
    is_transducer = AutoConfig.from_pretrained(name).model_type == "parakeet_tdt"
    kind = AutoModelForTDT if is_transducer else AutoModelForCTC
    model = kind.from_pretrained(name, dtype=torch.float32)
    processor = AutoProcessor.from_pretrained(name)
    lines = (run / "predictions" / "baseline.jsonl").read_bytes().splitlines()
    differing = []
    for clip in map(json.loads, lines):
        audio, rate_hz = soundfile.read(clip["audio"], dtype="float32")
        inputs = processor(audio, sampling_rate=rate_hz, return_tensors="pt")
        with torch.no_grad():
            can_generate = model.can_generate()
            ids = model.generate(**inputs) if can_generate else model(**inputs).logits.argmax(-1)
        ids = ids.sequences if is_transducer else ids
        (text,) = processor.batch_decode(ids, skip_special_tokens=is_transducer)
        if text.strip() != clip["hypothesis"]:
            differing.append({"stock": text, "eartune": clip["hypothesis"]})
    print(json.dumps({"clips": len(lines), "transcripts_that_differ": differing}))


if __name__ == "__main__":
    main()
