"""Decoding a set of clips in the middle of `fit`, outside Lightning's validation."""

from collections.abc import Iterable

from eartune.batching.loading import AudioBatch
from eartune.cpu import release_freed_memory
from eartune.evaluation import Evaluation, evaluate_batch
from eartune.training.loops import call_hook
from eartune.training.module import SpeechModule


def score_batches(
    module: SpeechModule,
    batches: Iterable[AudioBatch],
    count: int,
    title: str,
    stock_window: bool = True,
) -> Evaluation:
    evaluation = Evaluation()
    release_freed_memory()
    module.eval()
    scoring_weights = module.scoring_weights()
    call_hook(module.trainer, "on_scoring_progress", title, 0, count)
    for done, batch in enumerate(batches, start=1):
        module.problems.update(dict.fromkeys(batch.problems))
        with scoring_weights.in_use(), module.trainer.precision_plugin.test_step_context():
            evaluation.add(
                evaluate_batch(
                    module.recognizer, batch, module.normalizer, stock_window=stock_window
                )
            )
        call_hook(module.trainer, "on_scoring_progress", title, done, count)
    module.train()
    module.share_problems()
    return evaluation.over_all_ranks()
