"""Seeded properties of every reader: what was written comes back, and damage never crashes."""

import csv
import gzip
import html
import json
import random
import tarfile
from typing import NamedTuple

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from praatio import textgrid

from eartune.corpora import check_corpus
from eartune.errors import EartuneError

WORDS = [
    *("NA", "null", "007", "1,5", "a;b", '"', '""', '"open', 'close"', "it's", "back\\slash"),
    *("#", "{x}", "[noise]", "<unk>", "&", "café", "ഉണ്ടായി", "北京", "🙂", "text", "path"),
]
CHAT_WORDS = ["NA", "null", "it's", "café", "ഉണ്ടായി", "北京", "text"]  # it gives marks a meaning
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


def write_arrow(make, clips):
    table = pyarrow.parquet.read_table(*write_parquet(make, clips))
    (make.root / "train-00000.parquet").unlink()
    with pyarrow.ipc.new_stream(make.path("data.arrow"), table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    return [make.root / "data.arrow"]


def write_tar(make, clips):
    with tarfile.open(make.path("shard.tar"), "w") as archive:
        for path in write_sidecars(make, clips):
            for file in (path.with_suffix(".wav"), path):
                archive.add(file, file.name)
                file.unlink()
    return [make.root / "shard.tar"]


def write_workbook(make, clips):
    book = openpyxl.Workbook()
    for row in [("file", "text"), *((f"{clip.id}.wav", clip.text) for clip in clips)]:
        book.active.append(row)
    book.save(make.path("metadata.xlsx"))
    return [make.root / "metadata.xlsx"]


def write_id_text(make, clips):
    return [make.text("transcripts.txt", *(f"{clip.id}\t{clip.text}" for clip in clips))]


def write_wenet(make, clips):
    return [make.jsonl("data.list", [{"wav": f"{c.id}.wav", "txt": c.text} for c in clips])]


def write_fairseq(make, clips):
    rows = (f"{clip.id}.wav\t{clip.duration * 16_000:.0f}" for clip in clips)
    return [make.text("train.tsv", ".", *rows), make.text("train.wrd", *(c.text for c in clips))]


def segments_of(clips):
    return [{"start": c.start, "end": c.start + c.duration, "text": c.text} for c in clips]


def write_nested(make, clips):
    corpus = {"audios": [{"path": "long.wav", "segments": segments_of(clips)}]}
    return [make.text("corpus.json", json.dumps(corpus, indent=1))]


def write_json_sidecar(make, clips):
    return [make.jsonl("long.json", [{"text": "all", "segments": segments_of(clips)}])]


def write_label_studio(make, clips):
    regions = [{"start": c.start, "end": c.start + c.duration, "labels": ["A"]} for c in clips]
    row = "long.wav", json.dumps(regions), json.dumps([clip.text for clip in clips])
    with make.path("project.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("audio", "labels", "transcription"), row])
    return [make.root / "project.csv"]


def write_stm(make, clips):
    lines = (f"long 1 ida {c.start} {c.start + c.duration} <o> {c.text}" for c in clips)
    return [make.text("long.stm", *lines)]


def write_audacity(make, clips):
    return [make.text("long.txt", *(f"{c.start}\t{c.start + c.duration}\t{c.text}" for c in clips))]


def write_textgrid(make, clips):
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("ida", [[*s.values()] for s in segments_of(clips)], 0, 3))
    grid.save(str(make.path("long.TextGrid")), "long_textgrid", includeBlankSpaces=True)
    return [make.root / "long.TextGrid"]


def write_elan(make, clips):
    slots = (f'<TIME_SLOT TIME_SLOT_ID="{ms}" TIME_VALUE="{ms}"/>' for ms in range(0, 3000, 125))
    annotations = (
        f'<ANNOTATION><ALIGNABLE_ANNOTATION TIME_SLOT_REF1="{1000 * c.start:.0f}" '
        f'TIME_SLOT_REF2="{1000 * (c.start + c.duration):.0f}"><ANNOTATION_VALUE>'
        f"{html.escape(c.text)}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>"
        for c in clips
    )
    return [make.text("long.eaf", "<D>", *slots, '<TIER TIER_ID="a">', *annotations, "</TIER></D>")]


def write_chat(make, clips):
    lines = (
        f"*CHI:\t{c.text} \x15{1000 * c.start:.0f}_{1000 * (c.start + c.duration):.0f}\x15"
        for c in clips
    )
    return [make.text("long.cha", "@UTF8", "@Begin", "@Participants:\tCHI Child", *lines, "@End")]


def write_transcriber(make, clips):
    turns = (
        f'<Turn startTime="{c.start}" endTime="{c.start + c.duration}">{html.escape(c.text)}</Turn>'
        for c in clips
    )
    return [make.text("long.trs", "<Trans>", *turns, "</Trans>")]


SEGMENTED = [
    *(write_jsonl, write_kaldi, write_lhotse, write_lhotse_gzipped, write_srt, write_stm),
    *(write_nested, write_json_sidecar, write_label_studio, write_audacity, write_textgrid),
    *(write_elan, write_chat, write_transcriber),
]
WHOLE_FILES = [
    *(write_table, write_tsv, write_common_voice, write_librispeech, write_ljspeech),
    *(write_sidecars, write_parquet, write_arrow, write_tar, write_workbook),
    *(write_id_text, write_wenet, write_fairseq),
]


def random_clips(make, write, generator):
    clips = []
    for index in range(5):
        text = " ".join(
            generator.choices(
                CHAT_WORDS if write is write_chat else WORDS, k=generator.randint(1, 5)
            )
        )
        start = index / 2 if write in SEGMENTED else 0.0
        clips.append(Clip(f"1-2-{index}", text, start, generator.choice([0.125, 0.25])))
        if write in WHOLE_FILES:
            make.audio(f"{clips[-1].id}.wav", clips[-1].duration)
    if write in SEGMENTED:
        make.audio("long.wav", 3)
    return clips


@pytest.mark.parametrize("write", SEGMENTED + WHOLE_FILES)
def test_readers_give_back_what_was_written(make, write):
    for seed in range(5):
        clips = random_clips(make, write, random.Random(seed))
        write(make, clips)
        (split,) = check_corpus(make.root).splits
        found = [(clip.text, clip.start, clip.duration) for clip in split.utterances]
        assert found == [clip[1:] for clip in clips], f"seed {seed}"


@pytest.mark.parametrize("write", SEGMENTED + WHOLE_FILES)
@pytest.mark.parametrize("rounds", [12, pytest.param(300, marks=pytest.mark.slow)])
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
