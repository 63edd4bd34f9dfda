"""Writing command-line overrides."""

import re
from pathlib import Path


def path_override(key: str, path: str | Path) -> str:
    """Quoted where the override grammar would read commas, brackets or `=` as syntax."""
    text = str(path)
    if re.fullmatch(r"[\w./-]+", text, re.ASCII) and not re.fullmatch(r"[\d._e-]+", text):
        return f"{key}={text}"
    escaped = text.replace('"', '\\"')
    return f'{key}="{escaped}"'
