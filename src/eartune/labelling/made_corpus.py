"""What `align` and `transcribe --corpus` report: how much of the recordings a corpus keeps."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from eartune.corpora import Problem


@dataclass
class MadeCorpus:
    """How much of the recordings went into the corpus at `path`."""

    path: Path
    recordings: int = 0
    clips: int = 0
    seconds: float = 0.0
    kept_seconds: float = 0.0
    problems: list[Problem] = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        seconds = {"seconds": round(self.seconds, 3), "kept_seconds": round(self.kept_seconds, 3)}
        return asdict(self) | {"path": str(self.path)} | seconds
