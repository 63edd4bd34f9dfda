"""The recipe that every training follows, whether it serves one run or many cells of a sweep."""

from eartune.fit.build import (
    build_data,
    build_module,
    build_module_parts,
    build_normalizer,
    build_scorer,
    label_data,
    load_model,
)
from eartune.fit.guards import Guards, guarded
from eartune.fit.runs import SingleRun
from eartune.fit.shared import SharedCells
from eartune.runs import Summary
from eartune.runs.request import Training
from eartune.training.loops import Epochs


@guarded  # by the folders' locks, the signals, the other ranks and a record of any failure
def train(training: Training, guards: Guards) -> list[Summary]:
    """Train, or go on training, and return the summary of each run."""
    config, trainer = training.config, guards.trainer

    parts = build_module_parts(config)
    data = build_data(config)
    normalizer = build_normalizer(config, data)
    recognizer = load_model(config, parts["adapter"])
    recognizer.choose_window(trainer.strategy.root_device)
    label_data(data, training.runs[0], recognizer, normalizer, trainer)
    module = build_module(config, parts, recognizer, data, normalizer, trainer)
    scorer = build_scorer(config, module, data, trainer)
    runs = (SharedCells if training.is_shared else SingleRun)(training, scorer, guards.signals)

    def on_the_device(epochs: Epochs) -> None:
        for run in runs.in_turn():
            run.score_base_model()
        scorer.prepare_replay()
        for run in runs.fit(epochs):  # takes the steps of `training/module.py`, until a run stops
            run.score_best_adapter()

    return guards.fit(runs, on_the_device)
