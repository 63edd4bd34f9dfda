"""`python -m eartune`."""

import sys

from eartune.commands.cli import main

if __name__ == "__main__":
    sys.exit(main())
