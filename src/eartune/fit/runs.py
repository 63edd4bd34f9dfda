"""The runs that a training serves, as the recipe sees them; and the usual case, of just one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from lightning.pytorch import Callback
from lightning.pytorch.loggers import Logger

from eartune.fit.interruption import SignalWatch
from eartune.fit.provenance import resume_facts
from eartune.fit.recorder import RunRecorder
from eartune.fit.resume import ResumeCheckpoint
from eartune.fit.scoring import Scorer
from eartune.runs.request import Training
from eartune.training.loops import Epochs, has_steps_left, position

HALT_REASON = "It waits for its sweep to decide whether it goes on."


class RunHalted(BaseException):
    """Leaves `trainer.fit` at a halt, past the hooks for a run's end. It is no failure."""


class Runs(ABC):
    """Each run's recorder, and the checkpoint of the training that serves them."""

    def __init__(self, training: Training, scorer: Scorer, signals: SignalWatch) -> None:
        self.scorer, self._trainer = scorer, scorer.trainer
        facts = resume_facts(scorer)
        self.recorders = [RunRecorder(run, training, scorer, facts) for run in training.runs]
        settings, timing = self.recorders[0].resume_settings, training.config["resume"]
        self.resume = ResumeCheckpoint(training.folder, settings, signals, **timing)
        self._halt_after_epochs = training.halt_after_epochs

    @abstractmethod
    def callbacks(self, added: Sequence[Callback]) -> list[Callback]:
        """Those that the trainer is to have, in order, with the `added` ones among them."""

    @abstractmethod
    def loggers(self) -> list[Logger]:
        """Those that the trainer is to have."""

    @abstractmethod
    def fit(self, epochs: Epochs) -> Iterator[RunRecorder]:
        """Train, and give each run once it has stopped. One that its sweep halts is not given."""

    def in_turn(self) -> Iterator[RunRecorder]:
        yield from self.recorders

    def speaking(self) -> AbstractContextManager[None]:
        """The context that says which messages are shown while they train."""
        return nullcontext()

    def _start_steps(self) -> None:
        self.resume.save_first(self._trainer)
        for recorder in self.recorders:
            recorder.stopwatch.enter("train")

    def _is_halt_due(self) -> bool:
        here = position(self._trainer)
        is_reached = here.epoch >= (self._halt_after_epochs or math.inf) and here.batch == 0
        return is_reached and has_steps_left(self._trainer)


class SingleRun(Runs):
    """One run, whose callbacks and loggers are the trainer's own."""

    def callbacks(self, added: Sequence[Callback]) -> list[Callback]:
        (recorder,) = self.recorders
        return [*recorder.callbacks, *added, recorder]

    def loggers(self) -> list[Logger]:
        (recorder,) = self.recorders
        return [*recorder.tracking.loggers, recorder.metrics_file]

    def fit(self, epochs: Epochs) -> Iterator[RunRecorder]:
        (recorder,) = self.recorders
        self._start_steps()
        for _ in epochs:
            if self._is_halt_due():
                recorder.set_aside(HALT_REASON)
                raise RunHalted
        yield recorder
