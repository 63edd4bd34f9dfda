"""`hydra/launcher=local` and `hydra/launcher=slurm`."""

from collections.abc import Sequence

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from hydra_plugins.hydra_submitit_launcher import submitit_launcher
from omegaconf import DictConfig

from eartune.errors import exiting_on_user_error


class LocalLauncher(Launcher):
    def __init__(self, n_jobs: int | None = None) -> None:
        self._n_jobs = n_jobs

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._context, self._config = hydra_context, config

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from eartune.sweeps.launch import prepare_jobs, run_locally

        with exiting_on_user_error():
            jobs = prepare_jobs(self._context, self._config, job_overrides, initial_job_idx)
            run_locally(jobs, self._config, self._n_jobs)
            return [job.result() for job in jobs]


class SlurmLauncher(submitit_launcher.SlurmLauncher):  # type: ignore[misc]
    """The stock launcher's settings, job function and requeueing, with our own waiting."""

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from eartune.sweeps.launch import prepare_jobs
        from eartune.sweeps.slurm import run_on_slurm

        with exiting_on_user_error():
            jobs = prepare_jobs(self.hydra_context, self.config, job_overrides, initial_job_idx)
            run_on_slurm(jobs, self, self.params)
            return [job.result() for job in jobs]
