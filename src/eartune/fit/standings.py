"""A run's contest on validation: its base model against the best of its trained weights."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from lightning.pytorch import Trainer
from torch import Tensor
from torch.optim.lr_scheduler import ReduceLROnPlateau

from eartune.adapters.storage import trainable_weights
from eartune.callbacks.adapter_checkpoint import AdapterCheckpoint
from eartune.callbacks.forgetting_guard import guards_of
from eartune.runs import RunFolder
from eartune.scoring.metrics import loss_sign
from eartune.training.evaluation import Evaluation, Prediction
from eartune.training.module import SpeechModule
from eartune.training.stopping import ROUNDING_TOLERANCE


@dataclass(frozen=True)
class Contender:
    """The weights of one step, by their validation."""

    step: int
    score: dict[str, Any]
    predictions: Sequence[Prediction]

    def to_json(self) -> dict[str, Any]:
        return {"step": self.step, **self.score}

    @property
    def lines(self) -> list[dict[str, Any]]:
        return list(map(asdict, self.predictions))


class Choice(NamedTuple):
    """The adapter that a finished run stands for."""

    name: str  # of its folder
    step: int
    weights: Mapping[str, Tensor] | None  # None for the base model


class Standings:
    """Sets the base model against the trained weights that `saver` picks."""

    def __init__(self, folder: RunFolder, saver: AdapterCheckpoint, module: SpeechModule) -> None:
        self.base: Contender | None = None
        self._trained: Contender | None = None
        self._folder, self._saver, self._module = folder, saver, module
        self._figure = module.monitor.removeprefix("val/")
        self._latest: float | None = None  # that figure, at the latest validation
        self._recount_shift = 0.0  # how far counting its texts again has moved the best one

    @property
    def best(self) -> Contender | None:
        return self.base if self._saver.base_leads else self._trained

    @property
    def runner_up(self) -> Contender | None:
        """The best of the trained weights, while the base model leads."""
        return self._trained if self._saver.base_leads else None

    def state_dict(self) -> dict[str, Any]:
        return {
            "base_predictions": self.base.lines if self.base else [],
            "best": self._trained and self._trained.to_json(),
            "best_predictions": self._trained.lines if self._trained else [],
            "latest": self._latest,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._latest = state["latest"]
        if lines := state["base_predictions"]:
            self.enter_base(recounted(lines, self._folder, self._module))
        if stored := state["best"]:
            predictions = recounted(state["best_predictions"], self._folder, self._module)
            self._trained = self._contender(stored["step"], predictions)
            self._recount_shift = self._trained.score[self._figure] - stored[self._figure]

    def enter_base(self, predictions: Sequence[Prediction]) -> None:
        self.base = self._contender(0, predictions)

    def start(self, trainer: Trainer, untrained_weights: Mapping[str, Tensor]) -> None:
        """Call before the first step of each start, once the base model has been validated."""
        self._shift_marks(trainer)
        if self.base is None:
            return
        writes_nothing = not any(clip.hypothesis for clip in self.base.predictions)
        if self._module.recognizer.has_blank_head and writes_nothing:
            return  # a head that has yet to learn anything is no model to fall back on
        is_beaten = self._trained and self._beats_base(self._trained.score[self._figure])
        for saver in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(saver, AdapterCheckpoint) and saver.monitor:  # each has a `best`
                saver.enter_base(
                    trainer,
                    lambda trainer: self._beats_base(self._validated_figure(trainer)),
                    None if is_beaten else untrained_weights,
                )

    def observe_validation(self, trainer: Trainer) -> bool:
        """Returns whether it is the best of the trained weights so far."""
        self._latest, best = self._validated_figure(trainer), self._saver.best
        if not (best and best.step == trainer.global_step):
            return False
        self._trained = self._contender(best.step, self._module.last_validation.predictions)
        return True

    def choose(self, trainer: Trainer) -> Choice:
        """End the contest. Unless trained weights have won, the latest are saved as `last`."""
        saver, step = self._saver, trainer.global_step
        if saver.best and not saver.base_leads:
            return Choice("best", saver.best.step, saver.best.weights)
        with self._module.averaged():
            weights = trainable_weights(self._module)
            saver.save(trainer, "last", step)
        reports = (guard.report(step) for guard in guards_of(trainer))
        is_refused = any(report and report["refused"] for report in reports)
        if saver.base_leads and (is_refused or not self._beats_base(self._latest)):
            return Choice("best", 0, None)
        # Nothing was validated, or only `threshold` kept these weights from being the best.
        saver.base_leads, self._trained = False, None
        saver.remove(trainer, "best")
        return Choice("last", step, weights)

    def _contender(self, step: int, predictions: Sequence[Prediction]) -> Contender:
        score = Evaluation(list(predictions)).score(self._module.normalizer, self._module.metrics)
        return Contender(step, score, predictions)

    def _validated_figure(self, trainer: Trainer) -> float:
        return float(trainer.callback_metrics[self._module.monitor])

    def _beats_base(self, figure: float | None) -> bool:
        assert self.base
        sign = loss_sign(self._module.direction_of(self._figure))
        base = float(self.base.score[self._figure])
        return figure is not None and sign * figure < sign * base - ROUNDING_TOLERANCE

    def _shift_marks(self, trainer: Trainer) -> None:
        """Move the marks that later validations must beat as far as the best figure has moved."""
        monitor, saver, shift = self._module.monitor, self._saver, self._recount_shift
        if saver.best and saver.monitor == monitor:
            saver.best = replace(saver.best, rate=saver.best.rate + shift)
        for stopper in trainer.early_stopping_callbacks:
            if stopper.monitor == monitor:
                stopper.best_score = stopper.best_score + shift
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, ReduceLROnPlateau):
                config.scheduler.best += shift


def recounted(
    lines: list[dict[str, Any]], folder: RunFolder, module: SpeechModule
) -> list[Prediction]:
    """Stored predictions as the normaliser counts them today, so that later ones compare."""
    clips = map(Prediction.from_json, folder.migrated(lines))
    return [clip.recounted(module.normalizer) for clip in clips]
