"""Loading a Whisper checkpoint, with the flaws that other people's often have."""

from typing import Any

from transformers import WhisperForConditionalGeneration, WhisperProcessor

from eartune.errors import EartuneError
from eartune.recognizers.model_files import ModelFiles
from eartune.recognizers.pretrained import load_pretrained
from eartune.recognizers.whisper.tokens import ADD_TOKENIZER
from eartune.recognizers.whisper.words import upper_half_heads
from eartune.recognizers.whisper_languages import language_code


def load_whisper(files: ModelFiles) -> tuple[Any, Any]:
    """The model and its processor."""
    if not files.has_any(["tokenizer.json", "vocab.json"]):
        raise EartuneError(  # transformers would make a tokenizer with no words
            f"The model {files.name} has no tokenizer files, as is usual for a Trainer's "
            f"checkpoint. Add those of the model that it was made from: {ADD_TOKENIZER}."
        )
    model, _ = load_pretrained(WhisperForConditionalGeneration, files)
    _drop_absent_alignment_heads(model)
    return model, WhisperProcessor.from_pretrained(files.folder)


def stored_prompt(generation_config: Any) -> tuple[str | None, str | None]:
    """The language and the task that a checkpoint names, in either of transformers' two ways."""
    forced = dict(getattr(generation_config, "forced_decoder_ids", None) or ()).values()

    def stored(key: str, ids_key: str) -> str | None:
        ids = getattr(generation_config, ids_key, None) or {}
        named = getattr(generation_config, key, None)
        found = named or next((name for name in ids if ids[name] in forced), None)
        return found.strip("<|>") if isinstance(found, str) else None

    language = stored("language", "lang_to_id")
    return language and language_code(language), stored("task", "task_to_id")


def _drop_absent_alignment_heads(model: Any) -> None:
    """A distilled model often lists its teacher's, in layers that it doesn't have."""
    layers, heads = model.config.decoder_layers, model.config.decoder_attention_heads
    listed = getattr(model.generation_config, "alignment_heads", None) or []
    if any(layer >= layers or head >= heads for layer, head in listed):
        model.generation_config.alignment_heads = upper_half_heads(model.config)
