"""`hydra/sweeper=grid`, `shared`, `halving` and `optuna`."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from eartune.errors import EartuneError, exiting_on_user_error

if TYPE_CHECKING:
    from eartune.sweeps.halving import Halving
    from eartune.sweeps.sweep import Sweep


class _EartuneSweeper(Sweeper):
    _share = False

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._context, self._config = hydra_context, config
        self._launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )

    def sweep(self, arguments: list[str]) -> None:
        from eartune.sweeps.sweep import Sweep

        with exiting_on_user_error():
            sweep = Sweep(self._context, self._config, self._launcher, share=self._share)
            went_well = self._run(sweep, arguments)
        if not went_well:
            raise SystemExit(1)

    def _run(self, sweep: "Sweep", arguments: list[str]) -> bool:
        raise NotImplementedError


class GridSweeper(_EartuneSweeper):
    def __init__(
        self,
        share: bool,
        dry_run: bool = False,
        params: Mapping[str, str] | None = None,
        intervals: Sequence[int] | None = None,
        shares: Sequence[float] | None = None,
    ) -> None:
        self._share, self._dry_run = share, dry_run
        self._preset = dict(params or {}), list(intervals or ()), list(shares or ())

    def _run(self, sweep: "Sweep", arguments: list[str]) -> bool:
        from eartune.sweeps.grid import Preset, run_grid

        preset = Preset(*self._preset)
        return run_grid(sweep, preset, arguments, self._halving(), dry_run=self._dry_run)

    def _halving(self) -> "Halving | None":
        return None


class HalvingSweeper(GridSweeper):
    def __init__(self, reduction: float, first_rung_epochs: int | None, **grid: Any) -> None:
        super().__init__(**grid)
        self._reduction, self._first_rung_epochs = reduction, first_rung_epochs

    def _halving(self) -> "Halving":
        from eartune.sweeps.halving import Halving

        return Halving(self._reduction, self._first_rung_epochs)


class OptunaSweeper(_EartuneSweeper):
    def __init__(self, **settings: Any) -> None:
        self._settings = settings

    def _run(self, sweep: "Sweep", arguments: list[str]) -> bool:
        if not find_spec("optuna"):
            raise EartuneError("This sweep needs Optuna: pip install 'eartune[optuna]'.")
        from eartune.sweeps.search import Search, SearchSettings

        search = Search(sweep, SearchSettings(**self._settings), arguments)
        with sweep.under_way():
            return search.run()
