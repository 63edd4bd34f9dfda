"""How far Whisper's cached window is from the full one, on untouched models.

    python -m scripts.benchmark.windows CORPUS MODEL... [--end-positions N...]

It prints the KL divergence in nats a token, teacher-forced, on the validation clips of an English
corpus.
"""

import argparse
from collections.abc import Sequence
from itertools import product

import torch

from eartune.audio.decoding import Samples
from eartune.console import quiet_models
from eartune.corpora import load_clip, prepare_evaluation
from eartune.recognizers import WhisperRecognizer
from eartune.recognizers.whisper.gap import gap_nats, predictions
from scripts.benchmark.subset import spread


@torch.no_grad()
def nats_from_stock(
    whisper: WhisperRecognizer, waveforms: Sequence[Samples], texts: Sequence[str]
) -> float:
    cached, full = (
        predictions(whisper, encode(waveforms, ["en"] * len(texts)), texts)
        for encode in (whisper.encode, whisper.encode_at_full_window)
    )
    return gap_nats(cached, full)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--clips", type=int, default=16)
    parser.add_argument("--end-positions", type=int, nargs="+", default=["auto"])
    options = parser.parse_args()
    clips = spread(prepare_evaluation(options.corpus, "val").utterances, options.clips)
    waveforms, texts = [load_clip(c) for c in clips], [c.text.capitalize() for c in clips]
    for model, end_positions in product(options.models, options.end_positions):
        whisper = WhisperRecognizer(model, end_positions=end_positions)
        nats = nats_from_stock(whisper, waveforms, texts)
        print(f"{model}, with {whisper.end_positions} end positions: {nats:.4f}", flush=True)


if __name__ == "__main__":
    with quiet_models():
        main()
