"""How far Whisper's cached window is from the full one, on untouched models.

    python -m scripts.benchmark.windows CORPUS MODEL...

It prints the KL divergence in nats a token, teacher-forced, on the validation clips of an English
corpus.
"""

import argparse
from collections.abc import Sequence
from statistics import fmean

import torch

from eartune.audio.decoding import Samples
from eartune.console import quiet_models
from eartune.corpora import load_clip, prepare_evaluation
from eartune.recognizers import WhisperRecognizer
from scripts.benchmark.subset import spread


@torch.no_grad()
def nats_from_stock(
    whisper: WhisperRecognizer, waveforms: Sequence[Samples], texts: Sequence[str]
) -> float:
    divergences = []
    for waveform, text in zip(waveforms, texts, strict=True):
        ours, stock = (
            whisper.loss(whisper.encode([waveform], ["en"], full_window=is_full), [text]).logits
            for is_full in (False, True)
        )
        assert ours is not None
        assert stock is not None
        ours, stock = ours.log_softmax(-1), stock.log_softmax(-1)
        divergences += (stock.exp() * (stock - ours)).sum(-1).tolist()
    return fmean(divergences)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--clips", type=int, default=16)
    options = parser.parse_args()
    clips = spread(prepare_evaluation(options.corpus, "val").utterances, options.clips)
    waveforms, texts = [load_clip(c) for c in clips], [c.text.capitalize() for c in clips]
    for model in options.models:
        whisper = WhisperRecognizer(model)
        print(f"{model}: {nats_from_stock(whisper, waveforms, texts):.4f}", flush=True)


if __name__ == "__main__":
    with quiet_models():
        main()
