"""Training, rescaling and exporting models."""

import logging
import os
import signal
import warnings
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eartune.console import ShowProgress, quiet_models, showing_messages_unless_logging_is_set_up
from eartune.corpora import ReadOptions
from eartune.corpora.discovery import find_splits
from eartune.errors import EartuneError
from eartune.runs import Summary
from eartune.runs.outputs import check_output_folder
from eartune.scoring.totals import describe_loops

if TYPE_CHECKING:
    from lightning.pytorch import Callback

    from eartune.inference.export import ExportCheck
    from eartune.inference.rescaling import Rescaling

log = logging.getLogger(__name__)

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainedRun:
    path: Path  # its folder, which the other functions take as a model
    summary: Summary

    def to_json(self) -> dict[str, Any]:
        return asdict(self.summary)


def train(
    overrides: Sequence[str] = (),
    *,
    folder: PathLike | None = None,
    callbacks: Sequence["Callback"] = (),
) -> TrainedRun:
    """Train one run, or go on with the one in `folder`.

    Args:
        overrides: What would follow `python train.py`, such as `["data=corpus", "seed=1"]`.
        folder: The run folder. By default, a new one under `outputs/`.
        callbacks: Lightning callbacks, added after the config's. Give them again on a resume.

    Ctrl-C saves and then raises `KeyboardInterrupt`. Other signals save and raise `SystemExit`.
    """
    with warnings.catch_warnings():  # libraries add filters as they are imported
        from lightning.pytorch import Callback

        from eartune.config.composing import compose_training
        from eartune.fit import recipe
        from eartune.fit.interruption import RunInterrupted
        from eartune.fit.trainer import quiet_training
        from eartune.training.randomness import restoring_generators

    with showing_messages_unless_logging_is_set_up(), quiet_training():
        for callback in callbacks:
            if not isinstance(callback, Callback):
                raise EartuneError(f"callbacks= has {callback!r}, which is no Lightning callback.")
        training = compose_training(overrides, folder)
        try:
            with restoring_generators():
                (summary,) = recipe.train(training, callbacks)
        except RunInterrupted as interruption:
            log.info(
                f"Interrupted. To go on, train again with folder={str(training.folder.path)!r}."
            )
            if interruption.signal == signal.SIGINT:
                raise KeyboardInterrupt from None
            raise
        _say_result(summary, training.folder.path)
    return TrainedRun(training.folder.path, summary)


def _say_result(summary: Summary, folder: Path) -> None:
    if summary.baseline and summary.final:
        rate, split = summary.error_rate, summary.final["split"]
        before, after = summary.baseline[rate], summary.final[rate]
        log.info(f"{rate.upper()} on {split} went from {before:.1%} to {after:.1%}: {folder}")
    if summary.change and (loops := describe_loops(summary.change, summary.error_rate)):
        log.info(loops)
    for warning in summary.warnings:
        log.warning(warning)


def export(
    model: PathLike,
    out: PathLike,
    *,
    format: str = "hf",
    quantization: str | None = None,
    base: str | None = None,
    check_audio: Sequence[PathLike] = (),
    overwrite: bool = False,
) -> "ExportCheck":
    """Merge an adapter into its model for other tools, and check that they transcribe alike.

    Args:
        model: A run folder, a sweep's folder, an adapter folder, an exported folder or a hub name.
        out: A new folder, which appears only if the check passes.
        format: `hf` for transformers, `ct2` for faster-whisper, or `ggml` for whisper.cpp.
        quantization: A smaller type for the weights, such as `float16` for `hf`, `int8` for `ct2`
            or `q5_1` for `ggml`.
        base: Where an adapter's base model is, if it has moved.
        check_audio: Clips to check on. By default, some of the run's.
        overwrite: Whether `out` may be a folder with files in it, such as an earlier export.
    """
    with quiet_models():
        from eartune.inference.export import export_model

        clips = [Path(clip) for clip in check_audio]
        try:
            return export_model(
                os.fspath(model), Path(out), format, quantization, base, clips, overwrite
            )
        except OSError as error:
            raise EartuneError(f"{out} can't be written ({error}).") from error


def rescale(
    run: PathLike,
    out: PathLike,
    *,
    general: PathLike,
    max_loss: float = 0.01,
    max_clips: int = 100,
    corpus: PathLike | None = None,
    base: str | None = None,
    device: str = "auto",
    normalizer: str | Callable[[str], str] | None = None,
    overwrite: bool = False,
    progress: ShowProgress = lambda *_: None,
) -> "Rescaling":
    """Move a run's adapter back towards its base model, until it forgets no more than `max_loss`.

    Args:
        run: A run folder, or one of its adapter folders.
        out: A new folder for the adapter. It appears only if the result's `chosen` is not None.
        general: A corpus of the speech that must not be forgotten; its `val` split if it has one.
        max_loss: How far the error rate on that may be above the base model's, as a fraction.
        max_clips: How many of its clips to use.
        corpus: Where the run's own corpus is, if it has moved.
        base: Where the base model is, if it has moved.
        device: Such as `cpu` or `cuda:1`.
        normalizer: For the run's validation clips, as in `evaluate`.
        overwrite: Whether `out` may be a folder with files in it, such as an earlier result.
        progress: Is told what is being done, how much of it, and of how much.
    """
    folder = Path(out)
    if not abs(max_loss) < 1:
        raise EartuneError(f"--max-loss {max_loss} must be a fraction (0.01 is one point).")
    if max_clips < 1:
        raise EartuneError(f"--max-clips {max_clips} must be 1 or more.")
    check_output_folder(folder, overwrite, [run, general])
    found, _ = find_splits(Path(general).expanduser(), ReadOptions())
    with quiet_models():
        from eartune.inference.opening import ModelSource
        from eartune.inference.rescaling import rescale_adapter
        from eartune.inference.run_corpus import read_for_evaluation

        source, options = ModelSource.find(run, trained=True), ReadOptions(skip_unusable=True)
        split = "val" if "val" in found else None
        clips = read_for_evaluation(os.fspath(general), split, options, [source]).split
        try:
            return rescale_adapter(
                source,
                folder,
                clips,
                source.normalizer(normalizer, None),
                max_loss=max_loss,
                max_clips=max_clips,
                corpus=os.fspath(corpus) if corpus else None,
                base=base,
                device=device,
                progress=progress,
            )
        except OSError as error:
            raise EartuneError(f"{out} can't be written ({error}).") from error
