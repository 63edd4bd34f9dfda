"""Time `eartune transcribe` and faster-whisper on a corpus's clips, joined into one recording.

    python -m scripts.benchmark.transcription MODEL CORPUS FOLDER [--gaps NOISES] [--repeat N]

Each contender is a process of its own, in fp32 and greedy, and its time includes its start.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.batching.conditions import Sounds
from eartune.corpora import Utterance, load_clip, prepare_evaluation
from eartune.scoring import make_normalizer, score_clip, total_score

GAP_SECONDS = 5
LOST_SHARE = 0.75  # of its words; other spellings, such as St. for Saint, leave out fewer
FASTER_WHISPER = """
import os, sys
from faster_whisper import BatchedInferencePipeline, WhisperModel
folder, audio, language, way = sys.argv[1:]
threads = int(os.environ.get("OMP_NUM_THREADS", os.cpu_count()))
model = WhisperModel(folder, "cpu", compute_type="float32", cpu_threads=threads)
model = BatchedInferencePipeline(model) if way == "batched" else model
segments, _ = model.transcribe(audio, language=language, beam_size=1, vad_filter=True)
print("".join(segment.text for segment in segments))
"""


def write_recording(clips: Sequence[Utterance], path: Path, gaps: Sounds | None) -> float:
    """Each gap is a noise as loud as the speech before it. Returns the length in seconds."""
    random = np.random.default_rng(0)
    with soundfile.SoundFile(path, "w", SAMPLE_RATE_HZ, 1) as recording:
        for clip in clips:
            recording.write((speech := load_clip(clip)).clip(-1, 1))
            if gaps:
                noise = gaps.draw_noise(GAP_SECONDS * SAMPLE_RATE_HZ, random)
                recording.write((noise * speech.std() / noise.std()).clip(-1, 1))
        return float(recording.frames / SAMPLE_RATE_HZ)


def count_lost(sentences: Sequence[str], heard: str) -> int:
    normalize = make_normalizer()
    said = [normalize(sentence).split() for sentence in sentences]
    edits = Levenshtein.editops([word for own in said for word in own], normalize(heard).split())
    deleted = {edit.src_pos for edit in edits if edit.tag == "delete"}
    spans = pairwise(accumulate(map(len, said), initial=0))
    return sum(len(deleted & {*range(a, b)}) > LOST_SHARE * (b - a) for a, b in spans)


def measure(command: Sequence[Any], sentences: Sequence[str], **environment: str) -> dict[str, Any]:
    started = time.perf_counter()
    arguments = [sys.executable, *map(str, command)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=os.environ | environment) as run:
        heard = run.stdout.read().decode() if run.stdout else ""
        _, status, usage = os.wait4(run.pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{arguments} failed.")
    score = total_score([score_clip("", None, " ".join(sentences), heard, make_normalizer())], "")
    return {
        "seconds": round(seconds, 1),
        "peak_gb": round(usage.ru_maxrss / 1e6, 2),
        "wer": round(score.wer, 4),
        "sentences_lost": count_lost(sentences, heard),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a Whisper model or run")
    parser.add_argument("corpus")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--language", default="en")
    parser.add_argument("--gaps", metavar="NOISES", help="put one of these after each clip")
    parser.add_argument("--repeat", type=int, default=1, help="to make the recording longer")
    parser.add_argument("--also", metavar="SRC", help="another checkout's src/, to time as well")
    parser.add_argument("--alone", action="store_true", help="without faster-whisper")
    options = parser.parse_args()

    options.folder.mkdir(parents=True, exist_ok=True)
    audio, export = options.folder / "joined.wav", options.folder / "ct2"
    clips = [*prepare_evaluation(options.corpus).utterances] * options.repeat
    seconds = write_recording(clips, audio, options.gaps and Sounds(options.gaps, "--gaps"))
    sentences = [clip.text for clip in clips]
    ours = ["-m", "eartune", "transcribe", options.model, audio, "--language", options.language]
    results = {"audio_seconds": round(seconds), "eartune": measure(ours, sentences)}
    if options.also:
        results[options.also] = measure(ours, sentences, PYTHONPATH=options.also)
    if not options.alone:
        exporting = ["export", options.model, str(export), "--format", "ct2", "--overwrite"]
        subprocess.run([sys.executable, "-m", "eartune", *exporting], check=True, stdout=2)
        for way in ("sequential", "batched"):
            theirs = ["-c", FASTER_WHISPER, export, audio, options.language, way]
            results[f"faster-whisper, {way}"] = measure(theirs, sentences)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
