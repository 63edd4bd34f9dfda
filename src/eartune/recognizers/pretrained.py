"""Finding a model's files: in a folder, in the hub's cache, or by downloading them once."""

import hashlib
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from eartune.errors import EartuneError

log = logging.getLogger(__name__)

# No pickled weights and no code: nothing that a model brings is executed.
_FILE_PATTERNS = ["*.json", "*.txt", "model.safetensors", "model-*.safetensors"]


@dataclass(frozen=True)
class ModelFiles:
    folder: Path
    revision: str | None  # the hub's commit; None for a local folder


def fetch_model(name: str, revision: str | None = None) -> ModelFiles:
    """A cached copy is used without asking the hub, since compute nodes are often offline."""
    if Path(name).is_dir():
        return ModelFiles(Path(name), None)

    from huggingface_hub import snapshot_download

    failure = "it has no safetensors weights"
    for local_files_only in (True, False):
        if not local_files_only:
            log.info(f"Downloading {name}.")
        try:
            folder = Path(
                snapshot_download(
                    name,
                    revision=revision,
                    allow_patterns=_FILE_PATTERNS,
                    local_files_only=local_files_only,
                )
            )
        except Exception as error:  # the hub's errors share no base class with its HTTP client's
            if not local_files_only:
                failure = str(error).strip().partition("\n")[0]
            continue
        if any(folder.glob("model*.safetensors")):
            return ModelFiles(folder, folder.name)
    raise EartuneError(
        f"model.name={name} is no folder, and could not be fetched from the model hub "
        f"({failure}). Check the name; on a machine without a network, fetch the model elsewhere "
        "first or give its folder."
    )


def load_pretrained(model_class: Any, folder: Path, **options: Any) -> Any:
    """Load a model's weights from a folder, in a way that never needs the network afterwards."""
    return model_class.from_pretrained(
        folder,
        dtype=torch.float32,  # or a half-precision checkpoint would train in half
        use_safetensors=True,
        use_kernels=False,  # on a GPU, they are code that is fetched from the hub mid-run
        **options,
    )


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
