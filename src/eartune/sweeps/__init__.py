"""Planning a grid of runs, launching it, and sharing one trajectory among its cells."""
