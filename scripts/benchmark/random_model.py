"""Whisper in a larger shape with random weights, for timing where no weights can be fetched.

    python -m scripts.benchmark.random_model SHAPE MODEL FOLDER

MODEL lends its tokenizer and its settings.
"""

import sys
from dataclasses import dataclass
from typing import Any

HEAD_WIDTH = 64


@dataclass(frozen=True)
class Shape:
    width: int
    layers: int
    mel_bins: int
    vocabulary: int = 51_865


SHAPES = {
    "tiny": Shape(384, 4, 80),
    "small": Shape(768, 12, 80),
    "large-v3": Shape(1280, 32, 128, 51_866),
}


def reshaped(config: Any, shape: Shape) -> Any:
    """Give a Whisper config that shape, with the full window and label length."""
    config.update({"d_model": shape.width, "num_mel_bins": shape.mel_bins})
    config.update(
        {"vocab_size": shape.vocabulary, "max_source_positions": 1500, "max_target_positions": 448}
    )
    for side in ("encoder", "decoder"):
        config.update(
            {
                f"{side}_layers": shape.layers,
                f"{side}_attention_heads": shape.width // HEAD_WIDTH,
                f"{side}_ffn_dim": 4 * shape.width,
            }
        )
    return config


def write_random_model(shape: Shape, lender: str, folder: str) -> None:
    import transformers  # here, since the benchmark's own process must stay small

    config = reshaped(transformers.WhisperConfig.from_pretrained(lender), shape)
    model: Any = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig.from_pretrained(lender)
    model.half().save_pretrained(folder)  # as the real ones are stored
    processor: Any = transformers.WhisperProcessor.from_pretrained(lender)
    processor.tokenizer.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(shape.mel_bins).save_pretrained(folder)


if __name__ == "__main__":
    write_random_model(SHAPES[sys.argv[1]], *sys.argv[2:])
