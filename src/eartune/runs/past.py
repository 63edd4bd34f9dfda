"""What a start owes to earlier ones: its model's training clips, and its first split."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from eartune.corpora import Utterance, fingerprint
from eartune.corpora.splitting import Past
from eartune.errors import EartuneError
from eartune.runs.folder import SWEEP_FILE, RunFolder
from eartune.runs.roles import Role, settings_of
from eartune.runs.settings import Config
from eartune.runs.training_clips import TrainingClips


class RecordedPast(Past):
    """The past of the run with this config, as folders record it.

    Args:
        config: The run's.
        earlier: A run that has begun on the same corpus: this one, or another cell of its sweep.
    """

    def __init__(self, config: Config, earlier: RunFolder | None) -> None:
        self.inherited = TrainingClips()
        for start in (config["model"].get("name"), config["adapter"].get("start_from")):
            if start and (folder := Path(str(start)).expanduser()).is_dir():
                self.inherited |= TrainingClips.read(folder)
        self.provenance: dict[str, Any] = (earlier and earlier.read_provenance()) or {}
        then = ((earlier and earlier.read_config()) or {}).get("data", {})
        has_same_seed = then.get("hold_out_seed") == config["data"].get("hold_out_seed")
        self._earlier = earlier if has_same_seed else None

    @classmethod
    def of_run(cls, folder: RunFolder, config: Config) -> "RecordedPast":
        if folder.has_begun():
            return cls(config, folder)
        return cls.of_cell(folder.path.parent, config)

    @classmethod
    def of_cell(cls, sweep_path: Path, config: Config) -> "RecordedPast":
        """Cells that are to be compared hold out the same clips, whichever release began them."""
        inputs = _data_inputs(config)
        alike = (
            c for c in begun_cells(sweep_path) if _data_inputs(c.read_config() or {}) == inputs
        )
        return cls(config, next(alike, None))

    def was_trained_on(self, clip: Utterance) -> bool:
        return clip in self.inherited

    def held_out(self, clips: Sequence[Utterance], chosen: set[str]) -> set[str]:
        """Each record may be partial, so one counts only if it gives the recorded fingerprint."""
        recorded = self.provenance.get("corpora", {}).get("val", ())
        for ids in self._candidates(clips, chosen):
            if fingerprint(clip for clip in clips if clip.id in ids) in recorded:
                return ids
        return chosen

    def _candidates(self, clips: Sequence[Utterance], chosen: set[str]) -> Iterator[set[str]]:
        yield chosen
        if self._earlier is None:
            return
        for name in ("best_validation", "baseline"):
            with suppress(EartuneError):  # it has no such predictions yet
                yield {clip.id for clip in self._earlier.read_predictions(name)}
        trained = TrainingClips.read(self._earlier.path)
        yield {clip.id for clip in clips if clip not in trained}


def begun_cells(sweep_path: Path) -> Iterator[RunFolder]:
    """The runs in a sweep's folder that have begun training; none in any other folder."""
    if (sweep_path / SWEEP_FILE).exists():
        cells = (RunFolder(file.parent) for file in sorted(sweep_path.glob("*/provenance.json")))
        yield from (cell for cell in cells if cell.has_begun())


def _data_inputs(config: Config) -> dict[str, Any]:
    inputs = settings_of(config, Role.INPUT).items()
    return {key: value for key, value in inputs if key.startswith("data.") and value is not None}
