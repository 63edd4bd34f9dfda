"""Finding a model's files: in a folder, in the hub's cache, or by downloading them once.

A cached copy is used without asking the hub, since compute nodes are often offline.
"""

import json
import logging
from dataclasses import dataclass
from http import HTTPStatus
from itertools import product
from pathlib import Path

from eartune.errors import EartuneError

log = logging.getLogger(__name__)

# No code: nothing that a model brings is executed.
SMALL_FILES = ["*.json", "*.txt"]
SAFETENSORS_FILES = ["model.safetensors", "model-*.safetensors"]
# Fetched only if there are no others, and loaded weights-only.
PICKLED_FILES = ["pytorch_model.bin", "pytorch_model-*.bin"]
LOG_IN = "run `hf auth login`, or set HF_TOKEN, with a token that may read it"
FETCH_ELSEWHERE = (
    "On a machine without a network, fetch the model elsewhere first, or give its folder."
)


class HubError(OSError):
    """The hub did not give a file. The message says why, and what to do."""


@dataclass(frozen=True)
class ModelFiles:
    name: str  # a hub name or a folder, as it was given
    folder: Path
    revision: str | None  # the hub's commit; None for a local folder

    @property
    def portable_name(self) -> str:
        """What adapters call their base model, which must not be a path in the hub's cache."""
        return self.name if self.revision else str(self.folder.resolve())

    def has_any(self, patterns: list[str]) -> bool:
        return any(any(self.folder.glob(pattern)) for pattern in patterns)

    def model_type(self) -> str:
        try:
            return str(json.loads((self.folder / "config.json").read_bytes())["model_type"])
        except (OSError, ValueError, KeyError, TypeError):
            raise ValueError("it has no readable config.json.") from None


def fetch_model(name: str, revision: str | None = None) -> ModelFiles:
    """The weights, the config and the tokenizer of a hub name or a folder."""
    if Path(name).is_dir():
        return ModelFiles(name, Path(name), None)

    from huggingface_hub import hf_hub_download, snapshot_download

    failure = f"The hub can't be reached, or has no PyTorch weights for it. {FETCH_ELSEWHERE}"
    for local_files_only, weights in product((True, False), (SAFETENSORS_FILES, PICKLED_FILES)):
        try:
            if not local_files_only and weights is SAFETENSORS_FILES:
                log.info(f"Downloading {name}.")
                # The commit that a file comes from, since a mirror may report one it can't list.
                revision = Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
            folder = Path(
                snapshot_download(
                    name,
                    revision=revision,
                    allow_patterns=[*SMALL_FILES, *weights],
                    ignore_patterns="vocabs/*",  # MMS has a thousand, all in its vocab.json too
                    local_files_only=local_files_only,
                )
            )
        except Exception as error:  # the hub's errors share no base class with its HTTP client's
            if not local_files_only:
                failure = _explain(error)
                break
            continue
        if (files := ModelFiles(name, folder, folder.name)).has_any(weights):
            return files
    raise EartuneError(
        f"The model {name} is no folder, and could not be fetched from the model hub. {failure}"
    )


def fetch_file(model: str, revision: str | None, name: str) -> Path:
    """One file of a hub name or a folder. Raises `OSError` if it can't be had."""
    if Path(model).is_dir():
        return Path(model, name).resolve(strict=True)

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(model, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        return Path(hf_hub_download(model, name, revision=revision))
    except Exception as error:  # as above
        raise HubError(_explain(error)) from error


def fetch_language_weights(files: ModelFiles, target_lang: str) -> Path:
    """What MMS adds for one language. It has over a thousand, so each is fetched on its own."""
    name = f"adapter.{target_lang}.safetensors"
    try:
        return fetch_file(files.name, files.revision, name)
    except OSError as error:
        raise EartuneError(
            f"model.target_lang={target_lang} needs the file {name} of {files.name}, which can't "
            f"be had. {error}"
        ) from error


def _explain(error: BaseException) -> str:
    """Why a download failed, with the hub's own words if it answered, and the fix."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error  # it reports most failures as a miss in the cache
    said = str(error).strip().partition("\n")[0].rstrip(".")
    if isinstance(error, errors.HFValidationError):
        return f"That is no name of a model ({said}). Check the name or the path."
    if not isinstance(error, errors.HfHubHTTPError):
        return f"The download failed ({said}). {FETCH_ELSEWHERE}"

    status = error.response.status_code
    if isinstance(error, errors.GatedRepoError):  # before its base class, the next
        advice = f"It is gated: ask for access on its page, then {LOG_IN}."
    elif isinstance(error, errors.RepositoryNotFoundError):
        advice = f"It is private or doesn't exist. Check the name; if it is private, {LOG_IN}."
    elif isinstance(error, errors.RevisionNotFoundError):
        advice = "It has no such revision. Set model.revision to one of its branches or commits."
    elif isinstance(error, errors.EntryNotFoundError):
        advice = f"It has no {Path(error.response.url.path).name}. Check the name."
    elif isinstance(error, errors.DisabledRepoError):
        advice = "It has been disabled. Choose another model."
    elif status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        advice = f"Access was refused. Check the name; if it is private, {LOG_IN}."
    else:
        advice = "Try again later, or give the model's folder."
    reason = " ".join((error.server_message or error.response.reason_phrase).split()).rstrip(".")
    return f"The hub answered {status} ({reason}). {advice}"
