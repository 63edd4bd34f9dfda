"""Making the Trainer, on devices that the run can really use."""

import logging
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from lightning.fabric.plugins.environments.slurm import SLURMEnvironment
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.callbacks import ProgressBar

from eartune.callbacks import TerminalProgress
from eartune.config.building import build, build_partial, devices_per_node
from eartune.console import at_level, quiet_models
from eartune.devices import check_gpu, was_given_gpus
from eartune.errors import EartuneError
from eartune.fit.slurm_job import allowing_ntasks, tasks_started
from eartune.runs.settings import Config

log = logging.getLogger(__name__)

USE_THE_CPU = "trainer.accelerator=cpu"


def build_trainer(config: Config, folder: Path) -> Trainer:
    """Make the Trainer, without the callbacks and loggers that need the model and the corpus."""
    options = dict(config["trainer"])
    accelerator = options.get("accelerator", "auto")
    may_use_cuda = accelerator in ("auto", "gpu", "cuda")
    if may_use_cuda and was_given_gpus() and not torch.cuda.is_available():
        check_gpu(torch.device("cuda"), USE_THE_CPU)  # Lightning would quietly take the CPU
    if accelerator in ("auto", "gpu", "mps") and MPSAccelerator.is_available():
        recognizer_class = build_partial("model", config["model"]).func
        if not getattr(recognizer_class, "trains_on_mps", True):
            log.warning("This kind of model can't train on an Apple GPU, so it uses the CPU.")
            options["accelerator"] = "cpu"
    if options.get("precision") == "auto":
        options["precision"] = _best_precision(may_use_cuda and torch.cuda.is_available())
    devices = options.get("devices", "auto")
    devices_per_node(devices)  # to refuse nonsense by name
    try:
        with allowing_ntasks():
            trainer: Trainer = build(
                "trainer",
                options,
                default_root_dir=os.fspath(folder),
                logger=False,
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                use_distributed_sampler=False,  # it duplicates validation clips
            )
    except (MisconfigurationException, EartuneError) as error:
        cause = " ".join(str(error).removeprefix("trainer: ").split())
        is_about_devices = "`devices`" in cause or "You requested gpu" in cause
        key = f"trainer.devices={devices}" if is_about_devices else "trainer"
        raise EartuneError(f"{key}: {cause}") from error
    return trainer


def check_devices(trainer: Trainer) -> None:
    """Refuse a job that has not one process for each device, or a GPU that runs no kernel."""
    wanted = trainer.num_devices * trainer.num_nodes
    environment = getattr(trainer.strategy, "cluster_environment", None)
    by_slurm = (
        isinstance(environment, SLURMEnvironment) if environment else SLURMEnvironment.detect()
    )
    try:
        if by_slurm and tasks_started() != wanted:
            raise ValueError(f"This command runs as {tasks_started()}.")
        if environment:
            environment.validate_settings(trainer.num_devices, trainer.num_nodes)
        if trainer.world_size != wanted:
            raise ValueError(f"This job has {trainer.world_size}.")
        if trainer.local_rank >= trainer.num_devices:
            raise ValueError("This node has more than its share.")
    except ValueError as error:
        raise EartuneError(
            f"trainer.devices times trainer.num_nodes is {wanted}, and each device needs one Slurm "
            f"task. {error} Start it with `srun --nodes={trainer.num_nodes} --ntasks={wanted} "
            f"--ntasks-per-node={trainer.num_devices}`; on one node, SLURM_JOB_NAME=interactive "
            "lets it start the other processes itself."
        ) from error
    if trainer.strategy.root_device.type == "cuda":
        check_gpu(trainer.strategy.root_device, USE_THE_CPU)


def set_callbacks(trainer: Trainer, callbacks: Sequence[Callback]) -> None:
    """Put the display first, so that a validation's line comes before the decisions on it."""
    displays = [callback for callback in callbacks if isinstance(callback, ProgressBar)]
    others = [callback for callback in callbacks if callback not in displays]
    lightnings_own = trainer.callbacks  # type: ignore[attr-defined]
    trainer.callbacks = [*(displays or [TerminalProgress()]), *lightnings_own, *others]  # type: ignore[attr-defined]


def _best_precision(on_cuda: bool) -> str:
    if not on_cuda:
        return "32-true"
    return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"


@contextmanager
def quiet_training() -> Iterator[None]:
    """Hide Lightning's advice too."""
    with quiet_models(), ExitStack() as stack:
        from lightning.fabric.utilities.warnings import PossibleUserWarning

        for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
            stack.enter_context(at_level(name, logging.ERROR))
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module=r"lightning\..*")
        # Logged values are already totals over all ranks.
        warnings.filterwarnings("ignore", message=".*sync_dist=True.*")
        yield
