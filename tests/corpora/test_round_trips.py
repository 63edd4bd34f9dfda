"""Seeded properties of every reader: what was written comes back, and damage never crashes."""

import csv
import gzip
import html
import json
import random
from typing import NamedTuple

import pyarrow
import pyarrow.parquet
import pytest

from eartune.corpora import check_corpus
from eartune.errors import EartuneError

WORDS = [
    *("NA", "null", "007", "1,5", "a;b", '"', '""', '"open', 'close"', "it's", "back\\slash"),
    *("#", "{x}", "[noise]", "<unk>", "&", "café", "ഉണ്ടായി", "北京", "🙂", "text", "path"),
]
DAMAGE = [b"", b"\0", b"\n", b'"', b"\xff", b",", b"\t", b"-", b"[", b"{", b"1e999", b"null", b"|"]


class Clip(NamedTuple):
    id: str
    text: str
    start: float
    duration: float


def write_jsonl(make, clips):
    rows = [
        {"audio_filepath": "long.wav", "offset": c.start, "duration": c.duration, "text": c.text}
        for c in clips
    ]
    return [make.jsonl("manifest.jsonl", rows)]


def write_table(make, clips, delimiter=","):
    with make.path("metadata.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [(clip.text, f"{clip.id}.wav", clip.duration) for clip in clips]
        csv.writer(file, delimiter=delimiter).writerows([("text", "file_name", "duration"), *rows])
    return [make.root / "metadata.csv"]


def write_tsv(make, clips):
    return write_table(make, clips, "\t")


def write_common_voice(make, clips):
    rows = (f"someone\t{clip.id}.wav\t{clip.text}\t2" for clip in clips)
    return [make.text("train.tsv", "client_id\tpath\tsentence\tup_votes", *rows)]


def write_kaldi(make, clips):
    return [
        make.text("wav.scp", "long sox long.wav -t wav - |"),
        make.text("segments", *(f"{c.id} long {c.start} {c.start + c.duration}" for c in clips)),
        make.text("text", *(f"{clip.id} {clip.text}" for clip in clips)),
    ]


def write_librispeech(make, clips):
    return [make.text("1-2.trans.txt", *(f"{clip.id} {clip.text}" for clip in clips))]


def write_ljspeech(make, clips):
    return [make.text("metadata.csv", *(f"{clip.id}|raw|{clip.text}" for clip in clips))]


def cuts_of(clips):
    recording = {"sources": [{"type": "file", "channels": [0], "source": "long.wav"}]}
    return [
        {"id": clip.id, "start": clip.start, "recording": recording}
        | {"supervisions": [{"start": 0, "duration": clip.duration, "text": clip.text}]}
        for clip in clips
    ]


def write_lhotse(make, clips):
    return [make.text("cuts.json", json.dumps(cuts_of(clips), indent=1))]


def write_lhotse_gzipped(make, clips):
    lines = "\n".join(map(json.dumps, cuts_of(clips)))
    make.path("cuts.jsonl.gz").write_bytes(gzip.compress(lines.encode(), mtime=0))
    return [make.root / "cuts.jsonl.gz"]


def write_sidecars(make, clips):
    return [make.text(f"{clip.id}.txt", clip.text) for clip in clips]


def write_srt(make, clips):
    lines = []
    for number, clip in enumerate(clips, 1):
        times = f"00:00:{clip.start:06.3f} --> 00:00:{clip.start + clip.duration:06.3f}"
        lines += [number, times.replace(".", ","), html.escape(clip.text), ""]
    return [make.text("long.srt", *lines)]


def write_parquet(make, clips):
    audio = [{"bytes": (make.root / f"{c.id}.wav").read_bytes(), "path": c.id} for c in clips]
    table = pyarrow.table({"audio": audio, "text": [clip.text for clip in clips]})
    pyarrow.parquet.write_table(table, make.path("train-00000.parquet"), row_group_size=3)
    return [make.root / "train-00000.parquet"]


SEGMENTED = [write_jsonl, write_kaldi, write_lhotse, write_lhotse_gzipped, write_srt]
WHOLE_FILES = [
    *(write_table, write_tsv, write_common_voice, write_librispeech, write_ljspeech),
    *(write_sidecars, write_parquet),
]


def random_clips(make, write, generator):
    clips = []
    for index in range(5):
        text = " ".join(generator.choices(WORDS, k=generator.randint(1, 5)))
        start = index / 2 if write in SEGMENTED else 0.0
        clips.append(Clip(f"1-2-{index}", text, start, generator.choice([0.125, 0.25])))
        if write in WHOLE_FILES:
            make.audio(f"{clips[-1].id}.wav", clips[-1].duration)
    if write in SEGMENTED:
        make.audio("long.wav", 3)
    return clips


@pytest.mark.parametrize("write", SEGMENTED + WHOLE_FILES)
def test_readers_give_back_what_was_written(make, write):
    for seed in range(10):
        clips = random_clips(make, write, random.Random(seed))
        write(make, clips)
        (split,) = check_corpus(make.root).splits
        found = [(clip.text, clip.start, clip.duration) for clip in split.utterances]
        assert found == [clip[1:] for clip in clips], f"seed {seed}"


@pytest.mark.parametrize("write", SEGMENTED + WHOLE_FILES)
@pytest.mark.parametrize("rounds", [30, pytest.param(300, marks=pytest.mark.slow)])
def test_damage_gives_sound_clips_or_the_projects_own_error(make, write, rounds):
    generator = random.Random(write.__name__)
    files = write(make, random_clips(make, write, generator))
    for _ in range(rounds):
        path = generator.choice(files)
        clean = path.read_bytes()
        damaged = bytearray(clean)
        for _ in range(generator.randint(1, 4)):
            # Parquet keeps its structure at the end, after all the audio.
            at = generator.randint(max(len(damaged) - 2_000, 0), len(damaged))
            patch = generator.choice([*DAMAGE, generator.randbytes(1)])
            damaged[at : at + generator.choice([0, 1, 1, 1, 4, 40, len(clean)])] = patch
        path.write_bytes(damaged)
        try:
            splits = check_corpus(make.root).splits
        except EartuneError:
            splits = []
        for split in splits:
            assert all(clip.duration > 0 and clip.start >= 0 for clip in split.utterances)
            assert len({clip.id for clip in split.utterances}) == len(split.utterances)
        path.write_bytes(clean)
