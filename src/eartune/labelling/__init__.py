"""Making and checking a corpus by what a model hears in it."""
