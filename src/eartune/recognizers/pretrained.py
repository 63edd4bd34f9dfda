"""Finding a model's files: in a folder, in the hub's cache, or by downloading them once."""

import hashlib
import logging
import pickle
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from eartune.errors import EartuneError

log = logging.getLogger(__name__)

# No code: nothing that a model brings is executed.
_SMALL_FILES = ["*.json", "*.txt"]
# Pickled weights are fetched only if there are no others, and are loaded weights-only.
_WEIGHT_FILES = (
    ["model.safetensors", "model-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model-*.bin"],
)


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    revision: str | None  # the hub's commit; None for a local folder


def fetch_model(name: str, revision: str | None = None) -> ModelFiles:
    """A cached copy is used without asking the hub, since compute nodes are often offline."""
    if Path(name).is_dir():
        return ModelFiles(Path(name), None)

    from huggingface_hub import snapshot_download

    failure = "it has no PyTorch weights"
    for local_files_only, weights in product((True, False), _WEIGHT_FILES):
        if not local_files_only and weights is _WEIGHT_FILES[0]:
            log.info(f"Downloading {name}.")
        try:
            folder = Path(
                snapshot_download(
                    name,
                    revision=revision,
                    allow_patterns=[*_SMALL_FILES, *weights],
                    local_files_only=local_files_only,
                )
            )
        except Exception as error:  # the hub's errors share no base class with its HTTP client's
            if not local_files_only:
                failure = str(error).strip().partition("\n")[0]
                break
            continue
        if _has_any(folder, weights):
            return ModelFiles(folder, folder.name)
    raise EartuneError(
        f"model.name={name} is no folder, and could not be fetched from the model hub "
        f"({failure}). Check the name; on a machine without a network, fetch the model elsewhere "
        "first or give its folder."
    )


def load_pretrained(
    model_class: Any, folder: Path, may_lack: str | tuple[str, ...] = (), **options: Any
) -> tuple[Any, list[str]]:
    """Load a model's weights from a folder, in a way that never needs the network afterwards.

    Returns the model, and the weights that the folder lacks. Only those whose names begin with
    `may_lack` are allowed to be missing, since transformers makes them up at random.
    """
    try:
        model, report = model_class.from_pretrained(
            folder,
            dtype=torch.float32,  # or a half-precision checkpoint would train in half
            use_safetensors=_has_any(folder, _WEIGHT_FILES[0]) or None,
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
    return model, missing


def _has_any(folder: Path, patterns: list[str]) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)


def name_model(model: Any, name: str, files: ModelFiles) -> None:
    """Adapters name their base model by this, so it must not be the cache's path."""
    portable = name if files.revision else str(files.folder.resolve())
    model.name_or_path = model.config.name_or_path = portable


def weights_fingerprint(module: Any) -> str:
    """Tells models apart by a few values of every tensor, wherever they were loaded from."""
    digest = hashlib.sha256()
    for parameter in module.parameters():
        digest.update(parameter.detach().flatten()[:64].float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]
