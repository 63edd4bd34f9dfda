"""`eartune train` under a handler for the time limit's signal, like the one submitit installs."""

import signal
import sys

from eartune.commands.cli import main
from eartune.runs import RunFolder


def requeue(*_):
    (folder,) = (a.partition("=")[2] for a in sys.argv if a.startswith("hydra.run.dir="))
    print(f"requeued with status {RunFolder(folder).read_summary().status}", flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR2, requeue)
    sys.exit(main(["train", *sys.argv[1:]]))
