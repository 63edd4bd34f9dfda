"""Which settings a resumed run may change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from eartune.errors import EartuneError
from eartune.runs.settings import flatten, is_under

# The saved weights, optimiser state, position or best score would mean something else.
FIXED = (
    "seed",
    "model",
    "adapter",
    "optimizer",
    "scheduler._target_",
    "objective",
    "scoring",
    "data.batch_size",
    "data.batch_seconds",
    "data.speeds",
    "data.timed_share",
    "data.joined_share",
    "data.silence_share",
    "data.drop_tags",
    "trainer.accumulate_grad_batches",
    "trainer.limit_train_batches",
    "trainer.limit_val_batches",
)
# The model is compared by its weights, so that its folder can move.
EXCEPT = ("model.name", "model.revision", "model.gradient_checkpointing", "adapter.start_from")
# A stopped run stays stopped until one of these changes.
STOPPING = ("callbacks", "trainer")


@dataclass(frozen=True)
class ResumeSettings:
    fixed: dict[str, Any]
    stopping: dict[str, Any]

    @classmethod
    def of(cls, config: Mapping[str, Any], facts: Mapping[str, Any]) -> "ResumeSettings":
        """`facts` are what keys led to, such as a corpus's fingerprint, under those keys' names."""
        flat = flatten(config)
        fixed = {k: v for k, v in flat.items() if is_under(k, FIXED) and k not in EXCEPT}
        return cls({**fixed, **facts}, {k: v for k, v in flat.items() if is_under(k, STOPPING)})

    def check_against(self, checkpoint: Mapping[str, Any], folder: object) -> None:
        """A key that only one side has is newer or older than the other, and is let through."""
        for key, old in checkpoint["settings"]["fixed"].items():
            if (new := self.fixed.get(key, old)) != old:
                raise EartuneError(
                    f"{folder} can't be resumed, because {key} has changed from {old} to {new}. "
                    "Change it back, or set hydra.run.dir to a new folder."
                )

    def keeps_stop_of(self, checkpoint: Mapping[str, Any]) -> bool:
        stored = checkpoint["settings"]["stopping"]
        same = all(self.stopping.get(key) == value for key, value in stored.items())
        return bool(checkpoint["stopped"]) and same
