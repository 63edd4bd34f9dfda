"""Planning a grid of runs, launching it, and sharing one training among its cells."""
