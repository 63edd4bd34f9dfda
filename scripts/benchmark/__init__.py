"""eartune beside the usual Hugging Face recipe: `python -m scripts.benchmark --help`."""
