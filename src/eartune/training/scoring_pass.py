"""Decoding a set of clips in the middle of `fit`, outside Lightning's validation."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from torch import Tensor

from eartune.adapters.storage import borrowed_weights
from eartune.batching.loading import AudioBatch
from eartune.devices import release_freed_memory
from eartune.training.evaluation import Evaluation, evaluate_batch
from eartune.training.loops import call_hook
from eartune.training.module import SpeechModule

Batch = TypeVar("Batch")


@contextmanager
def as_base_model(module: SpeechModule, untrained_weights: Mapping[str, Tensor]) -> Iterator[None]:
    """Make the module for a while what it was before its first step."""
    with borrowed_weights(module, untrained_weights), module.recognizer.as_before_training():
        yield


def for_each_batch(
    module: SpeechModule,
    batches: Iterable[Batch],
    count: int,
    title: str,
    work: Callable[[Batch], None],
) -> None:
    """Call `work` with the model as it is scored. Signals are heeded between batches."""
    release_freed_memory()
    module.eval()
    scoring_weights = module.scoring_weights()
    call_hook(module.trainer, "on_scoring_progress", title, 0, count)
    for done, batch in enumerate(batches, start=1):
        with scoring_weights.in_use(), module.trainer.precision_plugin.test_step_context():
            work(batch)
        call_hook(module.trainer, "on_scoring_progress", title, done, count)
    module.train()


def score_batches(
    module: SpeechModule, batches: Iterable[AudioBatch], count: int, title: str
) -> Evaluation:
    evaluation = Evaluation()

    def score(batch: AudioBatch) -> None:
        evaluation.add(evaluate_batch(module.recognizer, batch, module.normalizer))

    for_each_batch(module, batches, count, title, score)
    module.problems.update(dict.fromkeys(evaluation.problems))
    module.share_problems()
    return evaluation.over_all_ranks()
