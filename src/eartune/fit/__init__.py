"""One training from start to end. Read `run.py` first: the rest are its steps."""
