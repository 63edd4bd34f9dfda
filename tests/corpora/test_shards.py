import json
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from eartune.audio.decoding import load_audio
from eartune.corpora import load_clip
from eartune.corpora.layouts import arrow, tar
from eartune.errors import EartuneError
from tests.support.clips import problems, spans


@pytest.fixture
def originals(make):
    return [
        make.audio(f"../originals/{name}.flac", seconds) for seconds, name in enumerate("ab", 1)
    ]


def assert_holds(split, files):
    for clip, file in zip(split.utterances, files, strict=True):
        np.testing.assert_array_equal(load_clip(clip), load_audio(file))


def write_tar(path, *files):
    with tarfile.open(path, "w") as archive:
        for file in files:
            archive.add(file, file.name)
    return path


@pytest.mark.parametrize("kind", ["stream", "file", "parquet"])
def test_a_saved_dataset_gives_its_audio_and_the_names_of_its_classes(make, read, originals, kind):
    features = {"audio": {"_type": "Audio"}, "text": {}, "lang": {"names": ["en", "de"]}}
    rows = [
        {"audio": {"bytes": f.read_bytes(), "path": f.name}, "text": "hi", "lang": 1}
        for f in originals
    ]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    table = pyarrow.Table.from_pylist(rows, metadata=metadata)
    make.text("train/dataset_info.json", json.dumps({"features": features}))
    if kind == "parquet":
        pyarrow.parquet.write_table(table, make.path("train/data.parquet"))
    for name in () if kind == "parquet" else ("data-00000-of-00001", "cache-1f"):
        path = make.path(f"train/{name}.arrow")
        with getattr(pyarrow.ipc, f"new_{kind}")(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=1)
    assert [(clip.id, clip.language) for clip in read().utterances] == [("a", "de"), ("b", "de")]
    assert_holds(read(), originals)


def test_a_shard_holds_each_transcript_beside_its_audio(make, read, originals):
    said = make.text("../originals/a.txt", "one"), make.text("../originals/c.txt", "three")
    row = make.jsonl("../originals/b.json", [{"text": "two", "speaker": "ida"}])
    write_tar(make.path("shards/0.tar"), *said, *originals, row)
    assert (spans(read()), problems(read())) == (
        [("one", 0, 1), ("two", 0, 2)],
        "has no audio in the shard",
    )
    assert_holds(read(), originals)
    make.text("data.list", "/another/machine/shards/0.tar")
    assert read().utterances == read("data.list").utterances == read("shards").utterances


def test_nemos_manifest_finds_its_audio_in_the_shards(make, read, originals):
    for number, file in enumerate(originals):
        write_tar(make.path(f"audio_{number}.tar"), file)
    rows = [{"audio_filepath": f"{name}.flac", "text": name, "shard_id": 0} for name in "abc"]
    make.jsonl("tarred_audio_manifest.json", rows)
    make.jsonl("sharded_manifests/manifest_0.json", rows)
    assert_holds(read(), originals)
    assert "c.flac is in none of the tar files" in problems(read())


@pytest.mark.parametrize(
    ("name", "limit"), [("a.tar", tar.MAX_SHARD_BYTES), ("a.arrow", arrow.MAX_ARROW_BYTES)]
)
def test_an_oversized_or_damaged_shard_is_refused(make, read, name, limit):
    make.text(name, "no shard")
    with pytest.raises(EartuneError, match="not a whole"):
        read()
    with make.path(name).open("wb") as sparse:
        sparse.truncate(limit + 1)
    with pytest.raises(EartuneError, match="over the limit of 32 GiB"):
        read()
