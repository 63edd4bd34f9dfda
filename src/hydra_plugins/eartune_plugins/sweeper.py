"""`hydra/sweeper=grid` and `hydra/sweeper=shared`."""

from collections.abc import Mapping

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from eartune.errors import exiting_on_user_error


class GridSweeper(Sweeper):
    def __init__(
        self, share: bool, dry_run: bool = False, params: Mapping[str, str] | None = None
    ) -> None:
        self._share = share
        self._dry_run = dry_run
        self._preset = [f"{key}={values}" for key, values in (params or {}).items()]

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._context, self._config = hydra_context, config
        self._launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments: list[str]) -> None:
        from eartune.sweeps.grid import run_grid

        with exiting_on_user_error():
            finished = run_grid(
                self._context,
                self._config,
                self._launcher,
                [*self._preset, *arguments],
                share=self._share,
                dry_run=self._dry_run,
            )
        if not finished:
            raise SystemExit(1)
