"""Why training ended, and what its result should make the user look at."""

from collections.abc import Sequence

from lightning.pytorch import Trainer

from eartune.adapters.storage import unfrozen_base_weights
from eartune.runs import Summary
from eartune.runs.summary import Status
from eartune.scoring import ScoredClip, paired_difference
from eartune.scoring.metrics import format_metric, metric_title
from eartune.scoring.totals import spelling_advice
from eartune.training.evaluation import is_mostly_blank
from eartune.training.loops import position
from eartune.training.module import SpeechModule

WINDOW_DISAGREEMENT = 0.03  # in the monitored rate; less is not worth a slower training


def why_training_ended(trainer: Trainer) -> tuple[Status, str]:
    if trainer.max_epochs != -1 and position(trainer).epoch >= (trainer.max_epochs or 0):
        return "completed", f"It reached trainer.max_epochs={trainer.max_epochs}."
    if 0 <= trainer.max_steps <= trainer.global_step:
        return "completed", f"It reached trainer.max_steps={trainer.max_steps}."
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if message := getattr(callback, "stopping_reason_message", None):
            return "early_stopped", message
        if hasattr(callback, "time_remaining") and (callback.time_remaining() or 1) <= 0:
            return "completed", "It reached trainer.max_time."
    return "early_stopped", "A callback stopped training."


def add_verdict(
    summary: Summary,
    baseline: Sequence[ScoredClip],
    final: Sequence[ScoredClip],
    at_shorter_window: Sequence[ScoredClip],
    module: SpeechModule,
) -> None:
    """Fill in the change and the warnings of a summary whose scores are in place."""
    rate, name = summary.error_rate, summary.error_rate.upper()
    change = paired_difference(baseline, final, rate)
    summary.change = change.to_json()
    summary.warnings = []
    if summary.best is None:
        summary.warnings.append("No validation qualified as best, so the last adapter was scored.")
    if summary.stands_for_base:
        summary.warnings.append(_why_the_base_model_won(summary))
    if unfrozen := unfrozen_base_weights(module.model):
        summary.warnings.append(
            f"The adapter holds {len(unfrozen)} unfrozen weights, such as {next(iter(unfrozen))}, "
            "which eartune and its exports load but PEFT alone does not. For that, name their "
            "layers in +adapter.modules_to_save."
        )
    if summary.stands_for_base:
        return  # the rest are faults of trained weights
    if advice := spelling_advice(baseline, module.normalizer):
        summary.warnings.append(f"Part of the gain is spelling. For the base model, {advice}")
    if is_mostly_blank(final):
        summary.warnings.append(
            "The model has collapsed to blanks: it writes under half of what is said. Lower "
            "optimizer.lr, unless it is a CTC model with a new vocabulary, which needs more steps."
        )
    if (lost := summary.forgetting) and lost["delta"] > lost["max_loss"]:
        summary.warnings.append(
            "The adapter has forgotten more than the guard allows. `eartune rescale` scales it "
            "back until it doesn't."
        )
    if summary.baseline and summary.final and summary.monitor == "chrf":
        if (lost_chrf := summary.baseline["chrf"] - summary.final["chrf"]) > 0:
            summary.warnings.append(
                f"The adapter is worse than the base model, by {lost_chrf:.1f} points of chrF. "
                "Try a lower optimizer.lr or more data."
            )
    elif change.delta > 0:
        summary.warnings.append(
            f"The adapter is worse than the base model, by {100 * change.delta:.1f} points of "
            f"{name}. Try a lower optimizer.lr or more data."
        )
    if summary.final and summary.final_at_fitted_window:
        full, shorter = summary.final[rate], summary.final_at_fitted_window[rate]
        gap = paired_difference(at_shorter_window, final, rate)
        if gap.significant and abs(gap.delta) > WINDOW_DISAGREEMENT:
            summary.warnings.append(
                f"The windows disagree on this adapter: {name} {full:.1%} at the full window, "
                f"{shorter:.1%} at the shorter one that validation used. Train again with "
                "model.window=full."
            )


def _why_the_base_model_won(summary: Summary) -> str:
    figure, base = summary.monitor, format_metric(summary.monitor, summary.best_rate or 0)
    if trained := summary.best_trained:
        best = format_metric(figure, trained[figure])
        finding = f"its best validation {metric_title(figure)} is {best}, against {base} before"
    else:
        finding = "the forgetting guard or the threshold refused every validation"
    return (
        f"Training was no gain: {finding}. So the run stands for its base model, and the trained "
        "weights are in adapters/last. Try another optimizer.lr, or `eartune rescale`."
    )
