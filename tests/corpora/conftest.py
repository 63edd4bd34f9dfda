import json
import zlib

import numpy as np
import pytest
import soundfile

from eartune.corpora import ReadOptions, check_corpus


class Workshop:
    """Writes a small corpus into a folder."""

    def __init__(self, root):
        self.root = root

    def path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def audio(self, name, seconds=1.0, level=0.3, channels=1):
        """Noise that differs with the name."""
        generator = np.random.default_rng(zlib.crc32(name.encode()))
        samples = generator.uniform(-level, level, (round(seconds * 16_000), channels))
        soundfile.write(self.path(name), samples, 16_000)
        return self.root / name

    def text(self, name, *lines):
        self.path(name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return self.root / name

    def jsonl(self, name, rows):
        return self.text(name, *(json.dumps(row, ensure_ascii=False) for row in rows))

    def rows(self, prefix, count, speakers=0):
        """Rows of a manifest, with their audio."""
        rows = []
        for index in range(count):
            self.audio(name := f"audio/{prefix}{index}.wav", seconds=0.5)
            speaker = f"{prefix}-{index % speakers}" if speakers else None
            rows.append({"audio": name, "duration": 0.5, "text": f"no {index}", "speaker": speaker})
        return rows


@pytest.fixture
def make(tmp_path):
    return Workshop(tmp_path / "corpus")


@pytest.fixture
def read(make):
    """Checks the workshop's corpus, or a file in it, and returns its only split."""

    def run(name=".", **options):
        (split,) = check_corpus(make.root / name, ReadOptions(**options)).splits
        return split

    return run
