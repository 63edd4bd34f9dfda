"""`eartune.json`: what an adapter or an exported model was made from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from eartune.recognizers import Recognizer
from eartune.stored_format import FORMAT, damaged, read_stored_json

ORIGIN_FILE = "eartune.json"


@dataclass(frozen=True)
class BaseModel:
    name: str
    revision: str | None = None
    fingerprint: str | None = None  # of its weights

    @classmethod
    def of(cls, recognizer: Recognizer[Any]) -> "BaseModel":
        return cls(str(recognizer.model.name_or_path), recognizer.revision, recognizer.fingerprint)


@dataclass(frozen=True)
class Origin:
    step: int | None = None
    base_model: BaseModel | None = None
    languages: Sequence[str] = ()  # that it was trained on, in the model's own codes
    model_options: Mapping[str, str] = field(default_factory=dict)  # such as Whisper's task

    @classmethod
    def of(cls, recognizer: Recognizer[Any], step: int, languages: Sequence[str]) -> "Origin":
        names = getattr(recognizer, "stored_options", ())
        options = {name: value for name in names if (value := getattr(recognizer, name))}
        return cls(step, BaseModel.of(recognizer), languages, options)

    @classmethod
    def read(cls, folder: Path) -> "Origin":
        """Empty for a folder that another tool wrote."""
        path = folder / ORIGIN_FILE
        if not path.exists():
            return cls()
        stored = read_stored_json(path)
        try:
            base = BaseModel(**stored["base_model"]) if stored["base_model"] else None
            options = {name: str(value) for name, value in stored.get("model_options", {}).items()}
            return cls(stored["step"], base, [str(code) for code in stored["languages"]], options)
        except (KeyError, TypeError, AttributeError) as error:
            raise damaged(path, error) from error

    def write(self, folder: Path) -> None:
        text = json.dumps({"format": FORMAT, **asdict(self)}, indent=2)
        (folder / ORIGIN_FILE).write_text(text + "\n")
