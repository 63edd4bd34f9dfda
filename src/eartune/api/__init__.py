"""The functions that `import eartune` offers, and that the commands call.

Each result's `to_json()` is what its command's `--json` prints. A mistake raises `EartuneError`.
Logging, warning filters, signal handlers and random generators are left as they were found.
"""
