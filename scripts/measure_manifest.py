"""Time reading a large manifest and putting its clips in buckets. It needs no audio but one file.

python scripts/measure_manifest.py CLIPS
"""

import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

from eartune.batching.buckets import BatchSize, LengthBuckets
from eartune.corpora import prepare_split


def write_corpus(folder: Path, clips: int) -> None:
    """The clips are overlapping segments of one recording."""
    random = np.random.default_rng(0)
    soundfile.write(folder / "all.wav", 0.1 * random.standard_normal(16_000 * 120), 16_000)
    with (folder / "train.jsonl").open("w") as manifest:
        for index, seconds in enumerate(random.uniform(2, 15, clips).round(2)):
            clip = {
                "id": f"clip-{index}",
                "audio_filepath": "all.wav",
                "offset": round(100 * index / clips, 4),
                "duration": seconds,
                "text": f"this is what was said in clip number {index}",
                "speaker": f"speaker-{index % 500}",
            }
            manifest.write(json.dumps(clip) + "\n")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["EARTUNE_CACHE"] = f"{folder}/.cache"
        write_corpus(Path(folder), int(sys.argv[1]))
        started = time.perf_counter()
        clips = prepare_split(folder, "train", for_training=True).utterances
        durations = np.fromiter((clip.duration for clip in clips), np.float64)
        batches = LengthBuckets(durations, 0.5, BatchSize()).shuffled(np.random.default_rng(0))
        seconds = time.perf_counter() - started
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{len(clips):,} clips in {len(batches):,} batches: {seconds:.1f} s, {peak_mb:.0f} MB.")


if __name__ == "__main__":
    main()
