"""Notice, and act, when an adapter loses what the base model could do."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from lightning.pytorch import LightningModule, Trainer

from eartune.adapters.storage import trainable_weights
from eartune.callbacks.monitoring import (
    SettingError,
    check_count,
    is_training_validation,
    monitored_value,
)
from eartune.corpora import fingerprint, spread_evenly
from eartune.corpora.splitting import settle_splits
from eartune.scoring import ScoredClip, paired_difference
from eartune.scoring.writing import error_rate_for
from eartune.training.corpus_source import CorpusSource
from eartune.training.datamodule import SpeechDataModule
from eartune.training.evaluation import Evaluation
from eartune.training.loops import LoopCallback
from eartune.training.module import SpeechModule
from eartune.training.scoring_pass import as_base_model, score_batches

log = logging.getLogger(__name__)

ACTIONS = ("refuse", "stop", "warn")
SET_NAME = "guard"  # its metrics are val/guard/wer, val/guard/forgetting and so on


class ForgettingGuard(LoopCallback):
    """Adds general speech to each validation. It needs eartune's module.

    An adapter whose error rate there is over the base model's by more than `max_loss` can't be
    best; `action="stop"` also ends training, and `"warn"` does neither.
    """

    def __init__(
        self,
        root: str | Path,
        max_loss: float = 0.03,
        action: str = "refuse",
        max_clips: int = 100,
        language: str | None = None,
    ) -> None:
        if action not in ACTIONS:
            raise SettingError(f"ForgettingGuard: {action=} is not one of {', '.join(ACTIONS)}.")
        if not isinstance(max_loss, int | float) or not abs(max_loss) < 1:
            raise SettingError(
                f"ForgettingGuard: {max_loss=} must be a fraction (0.03 is three points)."
            )
        check_count(self, "max_clips", max_clips, minimum=1)
        self.source = CorpusSource(
            SET_NAME,
            val=str(root),
            weight=0,
            language=language,
            skip_unusable=True,  # it is a sample, and the same one before and after
            section="callbacks.forgetting_guard",
        )
        self.max_loss = max_loss
        self.action = action
        self.max_clips = max_clips
        self.stopping_reason_message: str | None = None
        self._fingerprint = ""
        self._rates: dict[int, float] = {}  # by step; 0 is the base model
        self._base_clips: Sequence[ScoredClip] = []
        self._changes: dict[int, dict[str, Any]] = {}  # by step, paired with the base model

    def state_dict(self) -> dict[str, Any]:
        return {
            "fingerprint": self._fingerprint,
            "rates": dict(self._rates),
            "base_clips": list(map(asdict, self._base_clips)),
            "changes": dict(self._changes),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict["fingerprint"] == self._fingerprint:
            self._rates, self._changes = dict(state_dict["rates"]), dict(state_dict["changes"])
            self._base_clips = list(map(ScoredClip.from_json, state_dict["base_clips"]))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        data = getattr(trainer, "datamodule", None)
        if not (isinstance(pl_module, SpeechModule) and isinstance(data, SpeechDataModule)):
            raise SettingError("ForgettingGuard needs eartune's SpeechModule and SpeechDataModule.")
        if any(source.name == SET_NAME for source in data.sources):
            raise SettingError(f"ForgettingGuard logs as {SET_NAME!r}: rename that corpus.")
        self._module, self._data, recognizer = pl_module, data, pl_module.recognizer
        trusts = data.trust_splits
        listed = self.source.listed(recognizer.limits, data.max_bad_share, 0, trusts)
        (corpus,) = settle_splits([listed], trust_splits=trusts)
        clips = self.source.label(corpus, recognizer, data.drop_tags, data.detector, trusts)["val"]
        unseen = [clip for clip in clips.utterances if trusts or clip not in data.training_clips]
        if replay := pl_module.replay:
            unseen = [clip for clip in unseen if not replay.may_replay(clip.audio)]
        if not unseen:
            raise SettingError(
                f"ForgettingGuard: the run trains on all of {self.source.val}, or replays it, "
                "which would hide what it forgets. Set callbacks.forgetting_guard.root to other "
                "speech."
            )
        utterances = spread_evenly(unseen, self.max_clips)
        # The fitted window would add errors of its own, above all to the base model's.
        full_window = recognizer.window == "fitted"
        self._clips = replace(clips, utterances=utterances, full_window=full_window)
        data.also_validate(self._clips)
        self._rate: Literal["wer", "cer"] = error_rate_for(clip.text for clip in utterances)
        self._fingerprint = fingerprint(utterances)
        self._base_weights = trainable_weights(pl_module)  # no checkpoint is loaded yet

    def on_train_ready(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._base_clips:
            base = self._score_base_model(trainer)
            self._base_clips = base.predictions
            self._rates[0] = float(base.score(self._module.normalizer)[self._rate])
        self._base_weights = {}
        self._module.log_rise_over(SET_NAME, self._rate, self._rates[0])
        self._stop_if_over(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not is_training_validation(trainer):
            return
        rate = monitored_value(trainer, f"val/{SET_NAME}/{self._rate}", self)
        self._rates[trainer.global_step] = rate
        clips = self._module.last_validations[SET_NAME].predictions
        if {clip.id for clip in clips} == {clip.id for clip in self._base_clips}:  # else one broke
            change = paired_difference(self._base_clips, clips, self._rate)
            self._changes[trainer.global_step] = change.to_json()
        if self._is_over(rate) and trainer.is_global_zero:
            verdict = "" if self.action == "warn" else " This adapter can't be best."
            remedy = "`eartune rescale` can trade some of an adapter's gain for what it forgot."
            log.warning(f"{self._finding(rate)}{verdict} {remedy}")
        self._stop_if_over(trainer)

    def refuses_as_best(self, trainer: Trainer) -> bool:
        """AdapterCheckpoint asks, maybe before this callback has seen the validation end."""
        rate = monitored_value(trainer, f"val/{SET_NAME}/{self._rate}", self)
        return self.action != "warn" and self._is_over(rate)

    def report(self, step: int) -> dict[str, Any] | None:
        """For the summary: what the adapter of `step` lost."""
        if step not in self._rates:
            return None
        before, after = self._rates[0], self._rates[step]
        return {
            "rate": self._rate,
            "baseline": before,
            "final": after,
            "delta": after - before,
            "change": self._changes.get(step),
            "max_loss": self.max_loss,
            "refused": step > 0 and self.action != "warn" and self._is_over(after),
        }

    def _score_base_model(self, trainer: Trainer) -> Evaluation:
        loader = self._data.validation_loader(self._clips)
        # As many as validation takes, which limit_val_batches may lower.
        batches = int((trainer.num_val_batches or [0])[-1])
        title = "the base model on general speech"
        with as_base_model(self._module, self._base_weights):
            return score_batches(self._module, islice(loader, batches), batches, title)

    def _stop_if_over(self, trainer: Trainer) -> None:
        rate = self._rates.get(trainer.global_step)
        if self.action == "stop" and trainer.global_step and rate and self._is_over(rate):
            trainer.should_stop = True
            self.stopping_reason_message = self._finding(rate)

    def _is_over(self, rate: float) -> bool:
        return rate - self._rates[0] > self.max_loss

    def _finding(self, rate: float) -> str:
        return (
            f"{self._rate.upper()} on general speech went from {self._rates[0]:.1%} to {rate:.1%}, "
            f"past the guard's {100 * self.max_loss:g} points."
        )


def guards_of(trainer: Trainer) -> list[ForgettingGuard]:
    return [c for c in trainer.callbacks if isinstance(c, ForgettingGuard)]  # type: ignore[attr-defined]
