"""whisper.cpp's model file: a header, the mel filters, the tokens, and then the tensors.

It is older than GGUF, and shares only the way in which tensors are quantised. All is little-endian.
"""

import re
import struct
from pathlib import Path
from typing import Any, BinaryIO

from numpy.typing import NDArray
from transformers.convert_slow_tokenizer import bytes_to_unicode

from eartune.errors import EartuneError
from eartune.recognizers import WhisperRecognizer

MAGIC = b"lmgg"
# The header's code for the type of the matrices. Its thousands are the version of the quantisation.
FILE_TYPES = {"float16": 1, "q8_0": 2007, "q5_1": 2009, "q5_0": 2008, "q4_1": 2003, "q4_0": 2002}
# whisper.cpp tells where the control tokens are from this number alone.
VOCABULARY_SIZES = (51_864, 51_865, 51_866)
AUDIO_POSITIONS = 1500
# From the names of transformers to OpenAI's, applied in order.
RENAMES = [
    (r"^model\.", ""),
    (r"\.layers\.", ".blocks."),
    (r"\.self_attn", ".attn"),
    (r"\.encoder_attn", ".cross_attn"),
    (r"\.final_layer_norm", ".mlp_ln"),
    (r"_layer_norm", "_ln"),
    (r"^encoder\.layer_norm", "encoder.ln_post"),
    (r"^decoder\.layer_norm", "decoder.ln"),
    (r"\.q_proj", ".query"),
    (r"\.k_proj", ".key"),
    (r"\.v_proj", ".value"),
    (r"\.out_proj", ".out"),
    (r"\.fc1", ".mlp.0"),
    (r"\.fc2", ".mlp.2"),
    (r"\.embed_positions\.weight", ".positional_embedding"),
    (r"\.embed_tokens", ".token_embedding"),
]


def check_shape(whisper: WhisperRecognizer) -> None:
    """Refuse what whisper.cpp takes for granted and the file has no way to say."""
    model, config = whisper.model, whisper.model.config
    is_usual = {
        "its vocabulary is not one of OpenAI's": config.vocab_size in VOCABULARY_SIZES,
        "its window is not 30 s": config.max_source_positions == AUDIO_POSITIONS,
        "its feed-forward layers are not four times its width": (
            config.encoder_ffn_dim == config.decoder_ffn_dim == 4 * config.d_model
        ),
        "its output layer is not its embedding": model.proj_out.weight.equal(
            model.model.decoder.embed_tokens.weight
        ),
    }
    if flaw := next((flaw for flaw, holds in is_usual.items() if not holds), None):
        raise EartuneError(f"whisper.cpp can't run this model, since {flaw}: use --format hf.")


def write_ggml_file(whisper: WhisperRecognizer, path: Path, file_type: str) -> None:
    config = whisper.model.config
    encoder = config.d_model, config.encoder_attention_heads, config.encoder_layers
    decoder = config.d_model, config.decoder_attention_heads, config.decoder_layers
    filters = whisper.processor.feature_extractor.mel_filters.T.astype("<f4")
    tokens = _token_bytes(whisper)
    with path.open("wb") as file:
        file.write(MAGIC + _integers(config.vocab_size))
        file.write(_integers(config.max_source_positions, *encoder))
        file.write(_integers(config.max_target_positions, *decoder))
        file.write(_integers(config.num_mel_bins, FILE_TYPES[file_type]))
        file.write(_integers(*filters.shape) + filters.tobytes())
        file.write(_integers(len(tokens)))
        file.writelines(_integers(len(token)) + token for token in tokens)
        for name, weight in whisper.model.state_dict().items():
            if name != "proj_out.weight":
                _write_tensor(file, _renamed(name), weight.float().numpy(), file_type)


def _token_bytes(whisper: WhisperRecognizer) -> list[bytes]:
    """The tokens of text. whisper.cpp makes up those that follow them."""
    byte_of = {character: byte for byte, character in bytes_to_unicode().items()}
    tokens = whisper.tokens.tokenizer.convert_ids_to_tokens(list(range(whisper.tokens.end)))
    return [bytes(byte_of[character] for character in token) for token in tokens]


def _renamed(name: str) -> str:
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def _write_tensor(file: BinaryIO, name: str, values: NDArray[Any], file_type: str) -> None:
    from gguf import GGMLQuantizationType, quantize

    if ".conv" in name and values.ndim == 1:
        values, kind = values[:, None], "F32"  # added to every frame, so it is a column
    elif values.ndim == 1 or name.endswith("positional_embedding"):
        kind = "F32"
    else:
        kind = "F16" if ".conv" in name or file_type == "float16" else file_type.upper()
    tensor_type = GGMLQuantizationType[kind]
    file.write(_integers(values.ndim, len(name), tensor_type, *reversed(values.shape)))
    file.write(name.encode() + quantize(values, tensor_type).tobytes())


def _integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)
