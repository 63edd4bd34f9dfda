"""A W&B logger that never costs a run."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning.fabric.loggers.logger import rank_zero_experiment
from lightning.pytorch.loggers import WandbLogger

from eartune.errors import EartuneError

log = logging.getLogger(__name__)

WANDB_MODES = ("offline", "online", "disabled")
# Together they stay inside the two minutes that Slurm's launcher leaves for saving.
TIME_LIMITS = {"init_timeout": 20, "finish_timeout": 30, "finish_timeout_raises": True}
WHOLE_MODEL_UPLOAD_SECONDS = 600
# Left to itself, W&B records the host, the command line, the git remote and the installed packages.
PRIVACY = {
    "host": "eartune",
    "console": "off",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
}


class WandbRunLogger(WandbLogger):
    """Lightning's logger, which goes on offline if W&B can't be reached, and waits only so long.

    It gets figures and settings, and nothing of the corpus unless that is asked for.

    Args:
        mode: `offline`, `online` or `disabled`.
        upload_whole_model: Whether an online run with `adapter=full` uploads its model.
        upload_adapter: Whether any other online run uploads its adapter.
        upload_transcripts: Whether it gets a table of some test clips' ids and transcripts.
        options: What Lightning's logger and `wandb.init` take.
    """

    def __init__(
        self,
        mode: str = "offline",
        upload_whole_model: bool = False,
        upload_adapter: bool = False,
        upload_transcripts: bool = False,
        **options: Any,
    ) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # which its helper process reads
        import wandb  # slow, so not for runs with other loggers

        if mode not in WANDB_MODES:
            raise EartuneError(f"logger.wandb.mode={mode} is not one of {', '.join(WANDB_MODES)}.")
        try:
            wandb.Settings(project=options.get("project"))
        except wandb.Error as error:
            raise EartuneError(
                f"logger.wandb.project: {error}. A team's name goes in logger.wandb.entity."
            ) from None
        settings = {**TIME_LIMITS, **PRIVACY, **dict(options.pop("settings", None) or {})}
        options["tags"] = options.get("tags") or None  # even an empty list overrules WANDB_TAGS
        super().__init__(mode=mode, settings=settings, **options)
        del self._wandb_init["anonymous"]  # it makes wandb warn
        self.upload_whole_model = upload_whole_model
        self.upload_adapter, self.upload_transcripts = upload_adapter, upload_transcripts
        self.is_lost = False
        self.met_an_outage = False
        self.siblings: Sequence[WandbRunLogger] = ()  # of one training, which waits out one outage
        # Gives the figures to log beside a step's own, such as the best so far.
        self.derive_metrics: Callable[[Mapping[str, float]], Mapping[str, float]] = lambda _: {}

    @property
    @rank_zero_experiment
    def experiment(self) -> Any:
        if self._experiment is None and not self.is_lost:
            with self.surviving():
                self._experiment = self._start_online() or self._start_locally()
                self._experiment.define_metric("trainer/global_step")
                self._experiment.define_metric("*", "trainer/global_step", step_sync=True)
        return self._experiment

    def log_hyperparams(self, params: Any) -> None:
        if self.experiment and not self.is_lost:
            with self.surviving():
                super().log_hyperparams(params)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if self.experiment and not self.is_lost:
            with self.surviving():
                self._keep_tables_in_folder(metrics)
                super().log_metrics({**self.derive_metrics(metrics), **metrics}, step)

    def upload_model(self, folder: Path, *, is_whole: bool) -> None:
        run = self.experiment
        is_wanted = self.upload_whole_model if is_whole else self.upload_adapter
        if run.offline or run.disabled or not is_wanted:
            return
        artifact = run.log_artifact(str(folder), name=f"adapter-{run.id}", type="model")
        if is_whole:
            artifact.wait(WHOLE_MODEL_UPLOAD_SECONDS)

    @contextmanager
    def surviving(self) -> Iterator[None]:
        """Turn any failure of W&B into a warning. Slurm's SIGTERM, for one, ends its helper."""
        try:
            yield
        except TimeoutError:
            self.is_lost = self.met_an_outage = True
            log.warning(f"W&B did not take all of this run in time. {self._how_to_upload()}")
        except Exception as error:
            if not self.is_lost:
                self.is_lost, cause = True, str(error).partition("\n")[0]
                log.warning(f"W&B gets no more of this run ({cause}). metrics.jsonl has all of it.")
                self._reset()

    def _keep_tables_in_folder(self, metrics: Mapping[str, Any]) -> None:
        """Store an offline run's tables as its files only, so that it syncs from any machine.

        W&B would also make an artifact of each, which it stages elsewhere by an absolute path.
        """
        import wandb

        run = self.experiment
        for key, value in metrics.items():
            if isinstance(value, wandb.Table) and run.offline and not value.is_bound():
                value.bind_to_run(run, key, run.step)  # type: ignore[no-untyped-call]

    def _start_online(self) -> Any:
        """The online run, or None if none was asked for or there is no way to one."""
        import wandb

        if self._wandb_init["mode"] != "online":
            return None
        settings = self._wandb_init["settings"]
        try:
            if any(sibling.met_an_outage for sibling in self.siblings):
                raise ConnectionError("it has just failed another cell")
            # Left to `init`, a missing key would stop the run at a prompt.
            if not os.environ.get("WANDB_API_KEY") and not wandb.login(
                host=settings.get("base_url"), prompt=False, verify=False
            ):
                raise PermissionError("there is no key: run `wandb login`")
            run = self._start()
        except Exception as error:
            self.met_an_outage = True
            cause = str(error).partition("\n")[0].partition(". ")[0]
            log.warning(f"W&B can't be used ({cause}), so it logs offline. {self._how_to_upload()}")
            self._reset()
            return None
        log.info(f"W&B: {run.url}")
        return run

    def _start_locally(self) -> Any:
        mode = "disabled" if self._wandb_init["mode"] == "disabled" else "offline"
        return self._start(mode=mode, resume=None)

    def _start(self, **changes: Any) -> Any:
        import wandb

        # Beside a run that the host program has open, never into it.
        beside = {"reinit": "create_new"} if wandb.run else {}
        options: dict[str, Any] = self._wandb_init | beside | changes
        return wandb.init(**options)

    def _reset(self) -> None:
        """End W&B's helper, so that neither the next run nor the exit inherits its state."""
        import wandb

        if self._experiment is not None:
            with suppress(Exception):
                self._experiment.finish(exit_code=1)  # even if it fails, it clears `wandb.run`
        if wandb.run is None:
            with suppress(Exception, SystemExit):
                wandb.teardown(exit_code=1)

    def _how_to_upload(self) -> str:
        return (
            f"Upload it later with `wandb sync {Path(self.save_dir or '.', 'wandb/latest-run')}`."
        )
