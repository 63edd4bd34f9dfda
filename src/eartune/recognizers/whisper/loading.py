"""Loading a Whisper checkpoint, with the flaws that other people's often have."""

from typing import Any

from transformers import WhisperForConditionalGeneration, WhisperProcessor

from eartune.errors import EartuneError
from eartune.recognizers.model_files import ModelFiles
from eartune.recognizers.pretrained import load_pretrained
from eartune.recognizers.whisper.tokens import ADD_TOKENIZER
from eartune.recognizers.whisper.words import upper_half_heads


def load_whisper(files: ModelFiles) -> tuple[Any, Any]:
    """The model and its processor."""
    if not files.has_any(["tokenizer.json", "vocab.json"]):
        raise EartuneError(  # transformers would make a tokenizer with no words
            f"model.name={files.name} has no tokenizer files, as is usual for a Trainer's "
            f"checkpoint. Add those of the model that it was made from: {ADD_TOKENIZER}."
        )
    model, _ = load_pretrained(WhisperForConditionalGeneration, files)
    _drop_absent_alignment_heads(model)
    return model, WhisperProcessor.from_pretrained(files.folder)


def _drop_absent_alignment_heads(model: Any) -> None:
    """A distilled model often lists its teacher's, in layers that it doesn't have."""
    layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads
    listed = getattr(model.generation_config, "alignment_heads", None) or []
    if any(layer >= layers or head >= heads for layer, head in listed):
        model.generation_config.alignment_heads = upper_half_heads(model.config)
