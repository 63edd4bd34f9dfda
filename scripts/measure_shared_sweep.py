"""Run one grid twice, shared and plain, and compare the times and the results.

    python scripts/measure_shared_sweep.py FOLDER OVERRIDES...

The overrides are those of `python train.py -m`. Exits 1 if any cell's results differ.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from eartune.report.runs import load_runs
from eartune.runs import RunFolder
from eartune.runs.command_line import path_override
from eartune.runs.equality import differences


def sweep_seconds(sweeper: str, folder: Path, overrides: list[str]) -> float:
    """Of the whole process."""
    command = [sys.executable, "-m", "eartune", "train", "-m", f"hydra/sweeper={sweeper}"]
    started = time.perf_counter()
    subprocess.run([*command, *overrides, path_override("hydra.sweep.dir", folder)], check=True)
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a new folder")
    parser.add_argument("overrides", nargs="+")
    options = parser.parse_args()
    if options.folder.exists():
        parser.error(f"{options.folder} exists; finished cells in it would be skipped, not timed")
    shared_path, plain_path = options.folder / "shared", options.folder / "plain"
    shared = sweep_seconds("shared", shared_path, options.overrides)
    plain = sweep_seconds("grid", plain_path, options.overrides)

    cells = load_runs([plain_path])
    longest = max(cell.summary.seconds["total"] for cell in cells)
    distinct = {
        (cell.summary.schedule["validation_interval"], cell.summary.steps) for cell in cells
    }
    unequal = [c.name for c in cells if differences(c.folder, RunFolder(shared_path / c.name))]
    print(f"\n{len(cells)} cells, with {len(distinct)} distinct pairs of interval and last step.")
    print(f"Plain {plain:.0f} s, shared {shared:.0f} s: {plain / shared:.1f} times faster.")
    print(
        f"The longest plain cell took {longest:.0f} s; shared is {shared / longest:.2f} times that."
    )
    print(f"Cells whose results differ: {', '.join(unequal) or 'none'}.")
    return 1 if unequal else 0


if __name__ == "__main__":
    sys.exit(main())
