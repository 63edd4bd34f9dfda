"""Which settings a resumed run may change."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from eartune.errors import EartuneError
from eartune.runs import RunFolder
from eartune.runs.roles import Role, role_of, settings_of
from eartune.runs.settings import Config, differing_keys, flatten, is_under
from eartune.scoring import Normalizer, score_clip


@dataclass(frozen=True)
class ResumeSettings:
    """A run's config, and `facts` that its keys led to, such as a corpus's fingerprint."""

    config: Config
    facts: Mapping[str, Any]

    def state_dict(self) -> dict[str, Any]:
        return {
            "fixed": {**settings_of(self.config, Role.FIXED), **self.facts},
            "stopping": settings_of(self.config, Role.ADJUSTABLE, Role.STOPPING),
        }

    def check_against(self, checkpoint: Mapping[str, Any], folder: RunFolder) -> None:
        """Refuse a change that the checkpoint would undo, or that would make it meaningless."""
        changes, flat = self._changes(checkpoint, folder), flatten(self.config)
        for key, (old, new) in changes.items():
            if key in self.facts or role_of(key, flat) is Role.FIXED:
                old, new = ("unset" if value is None else value for value in (old, new))
                raise EartuneError(
                    f"{folder.path} can't be resumed, because {key} has changed from {old} to "
                    f"{new}. Change it back, or set hydra.run.dir to a new folder."
                )

    def check_normalizer(self, normalizer: Normalizer, folder: RunFolder) -> None:
        """Refuse the user's own normaliser if it no longer gives the baseline's counts."""
        is_built_in = isinstance(self.config["scoring"]["normalizer"], str)
        if is_built_in or not folder.predictions_path("baseline").exists():
            return
        for clip in folder.read_predictions("baseline"):
            if (
                score_clip(clip.id, clip.speaker, clip.reference, clip.hypothesis, normalizer)
                != clip
            ):
                raise EartuneError(
                    f"{folder.path} can't be resumed, because scoring.normalizer now scores the "
                    f"clip {clip.id} differently. Restore its code, or set hydra.run.dir to a new "
                    "folder."
                )

    def keeps_stop_of(self, checkpoint: Mapping[str, Any], folder: RunFolder) -> bool:
        """A stopped run stays stopped until a callback or a limit changes."""
        changes = self._changes(checkpoint, folder)
        unchanged = not any(is_under(key, ["callbacks", "trainer"]) for key in changes)
        return bool(checkpoint["stopped"]) and unchanged

    def _changes(self, checkpoint: Mapping[str, Any], folder: RunFolder) -> dict[str, Any]:
        # Only the folder's config shows that a key has been added: a checkpoint holds a selection.
        then = {**flatten(folder.read_config() or self.config), **self.facts}
        then |= checkpoint["settings"]["fixed"] | checkpoint["settings"]["stopping"]
        now = {**flatten(self.config), **self.facts}
        return {key: (then.get(key), now.get(key)) for key in differing_keys([then, now])}
