"""The trainings behind a set of runs, as a tree: runs that had the same weights share a path."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from eartune.report.stored_runs import StoredRun

Point = tuple[float, float | None]  # a validation's rate and loss, which only equal weights share


@dataclass
class Branch:
    """One pass through the weights, and the runs that followed it to their ends."""

    runs: list[StoredRun] = field(default_factory=list)
    points: dict[int, Point] = field(default_factory=dict)  # by step
    fork_step: int = 0  # up to which an earlier branch has the same points

    @property
    def own_curve(self) -> list[tuple[int, float]]:
        """Its rates from the fork on."""
        return [(s, self.points[s][0]) for s in sorted(self.points) if s >= self.fork_step]


def branches_of(runs: Sequence[StoredRun]) -> list[Branch]:
    """The first run's branch comes first, and so is the trunk."""
    branches: list[Branch] = []
    for run in runs:
        monitor = f"val/{run.summary.monitor}"
        points = {int(v["step"]): (v[monitor], v.get("val/loss")) for v in run.validation_lines}
        if not points:
            continue
        branch = next((b for b in branches if _agree(b.points, points)), None)
        if branch is None:
            branches.append(branch := Branch())
        branch.runs.append(run)
        branch.points |= points
    for index, branch in enumerate(branches):
        forks = (_last_common_step(earlier.points, branch.points) for earlier in branches[:index])
        branch.fork_step = max(forks, default=0)
    return branches


def _agree(ours: dict[int, Point], theirs: dict[int, Point]) -> bool:
    common = ours.keys() & theirs.keys()
    return bool(common) and all(ours[step] == theirs[step] for step in common)


def _last_common_step(ours: dict[int, Point], theirs: dict[int, Point]) -> int:
    last = 0
    for step in sorted(ours.keys() & theirs.keys()):
        if ours[step] != theirs[step]:
            break
        last = step
    return last
