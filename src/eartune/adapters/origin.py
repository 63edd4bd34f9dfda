"""`eartune.json`: what an adapter or an exported model was made from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from eartune.errors import damaged
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.protocol import Taught
from eartune.runs.migration import FORMAT, migrate_origin, read_stored_json
from eartune.scoring import Normalizer

ORIGIN_FILE = "eartune.json"


@dataclass(frozen=True)
class BaseModel:
    name: str
    revision: str | None = None
    fingerprint: str | None = None  # of its weights

    @classmethod
    def of(cls, recognizer: BaseRecognizer[Any]) -> "BaseModel":
        return cls(str(recognizer.model.name_or_path), recognizer.revision, recognizer.fingerprint)


@dataclass(frozen=True)
class Origin:
    step: int | None = None
    base_model: BaseModel | None = None
    languages: Sequence[str] = ()  # that it was trained on, in the model's own codes
    model_options: Mapping[str, str] = field(default_factory=dict)  # such as Whisper's task
    taught: Taught = field(default_factory=Taught)
    normalizer: str | None = None  # the name of the one that its run scored with
    drop_tags: bool = True

    @classmethod
    def of(
        cls,
        recognizer: BaseRecognizer[Any],
        step: int | None,
        languages: Sequence[str],
        normalizer: Normalizer,
    ) -> "Origin":
        names = recognizer.stored_options
        options = {name: value for name in names if (value := getattr(recognizer, name))}
        base, taught = BaseModel.of(recognizer), recognizer.taught
        return cls(step, base, languages, options, taught, normalizer.name, normalizer.drop_tags)

    @classmethod
    def read(cls, folder: Path) -> "Origin":
        """Empty for a folder that another tool wrote."""
        path = folder / ORIGIN_FILE
        if not path.exists():
            return cls()
        stored = read_stored_json(path)
        try:
            stored = migrate_origin(stored)
            allowed = stored["taught"]["allowed_tokens"]
            return cls(
                stored["step"],
                BaseModel(**stored["base_model"]) if stored["base_model"] else None,
                [str(code) for code in stored["languages"]],
                {name: str(value) for name, value in stored["model_options"].items()},
                Taught(
                    None if allowed is None else tuple(map(int, allowed)),
                    int(stored["taught"]["longest_label_tokens"]),
                ),
                stored["normalizer"],
                bool(stored["drop_tags"]),
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise damaged(path, error) from error

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, indent=2)
        (folder / ORIGIN_FILE).write_text(text + "\n")
