"""Loading a checkpoint's weights safely, and telling checkpoints apart."""

import hashlib
import pickle
from typing import Any

import torch
from safetensors import SafetensorError

from eartune.errors import EartuneError
from eartune.recognizers import loaded_models
from eartune.recognizers.model_files import SAFETENSORS_FILES, ModelFiles


def load_pretrained(
    model_class: Any, files: ModelFiles, may_lack: str | tuple[str, ...] = (), **options: Any
) -> tuple[Any, list[str]]:
    """Load a model's weights, in a way that never needs the network afterwards.

    Returns the model, and the weights that the checkpoint lacks. Only those whose names begin with
    `may_lack` are allowed to be missing, since transformers makes them up at random.
    """
    folder = files.folder
    key = model_class, folder, repr(options)
    if (model := loaded_models.copy_of(key)) is not None:
        return model, []
    try:
        model, report = model_class.from_pretrained(
            folder,
            dtype=torch.float32,  # or a half-precision checkpoint would train in half
            use_safetensors=files.has_any(SAFETENSORS_FILES) or None,
            weights_only=True,
            use_kernels=False,  # on a GPU, they are code that is fetched from the hub mid-run
            output_loading_info=True,
            **options,
        )
    except pickle.UnpicklingError:
        raise EartuneError(
            f"The pickled weights in {folder} are damaged, or hold more than tensors, and eartune "
            "runs no code from a checkpoint. Save the model again with save_pretrained."
        ) from None
    except (SafetensorError, EOFError, RuntimeError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise EartuneError(
            f"The weights in {folder} can't be loaded ({cause}). Copy or download them again."
        ) from error
    missing = sorted(report["missing_keys"])
    if lacking := [name for name in missing if not name.startswith(may_lack)]:
        raise EartuneError(
            f"The checkpoint in {folder} lacks {len(lacking)} of the model's weights, such as "
            f"{lacking[0]}. Give a whole model, as save_pretrained writes it."
        )
    return model if missing else loaded_models.offer(key, model), missing


def weights_fingerprint(module: Any) -> str:
    """Tells models apart by a few values of every tensor, wherever they were loaded from."""
    digest = hashlib.sha256()
    for parameter in module.parameters():
        digest.update(parameter.detach().flatten()[:64].float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
