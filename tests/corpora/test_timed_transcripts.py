import pytest
from praatio import textgrid

from eartune.corpora import check_corpus
from eartune.corpora.layouts import tiers
from eartune.errors import EartuneError
from tests.support.clips import problems, spans

TWO = [("wind is rising", 1.0, 1.5), ("reef the sail", 3.0, 2.0)]
INTERVALS = [(1, 2.5, "wind is rising"), (3, 5, "reef the sail")]


@pytest.fixture(autouse=True)
def _recording(make):
    make.audio("deck.wav", 6)


@pytest.mark.parametrize(
    "lines",
    [
        ["1.000000\t2.500000\twind is rising", "\\\t200\t900", "3.000000\t5.000000\treef the sail"],
        ["1,0\t2,5\twind is rising", "2,5\t3,0\t", "3,0\t5,0\treef the sail"],
        ["1.0,2.5,wind is rising", '3,5,"reef the sail"'],
        ["1,0;2,5;wind is rising", "3E+00;5E+00;reef the sail"],
        ["1000\t2500\twind is rising", "3000\t5000\treef the sail"],
        ["16000 40000 wind is rising", "48000 80000 reef the sail"],
        ["10000000 25000000 wind is rising", "30000000 50000000 reef the sail"],
        ["[00:01.000 --> 00:02.500]  wind is rising", "[00:03.000 --> 00:05.000]  reef the sail"],
        ["default\t1000\t2500\t1500\twind is rising", "default\t3000\t5000\t2000\treef the sail"],
        [
            "tx\tida\t00:00:01.000\t1.0\t00:00:02.500\t2.5\t00:00:01.500\t1.5\twind is rising",
            "tx\tida\t00:00:03.000\t3.0\t00:00:05.000\t5.0\t00:00:02.000\t2.0\treef the sail",
            "ft\tida\t00:00:01.000\t1.0\t00:00:02.500\t2.5\t00:00:01.500\t1.5\tle vent se lève",
        ],
    ],
)
def test_lines_that_begin_with_times_are_segments(make, read, lines):
    make.text("deck.txt", *lines)
    assert (spans(read()), problems(read())) == (TWO, "")


@pytest.mark.parametrize(
    "text", ["0 1 2 3 4", "12 30 is when we eat", "meet at 10:30", "3.5 knots"]
)
def test_numbers_that_were_spoken_stay_words(make, read, text):
    make.text("deck.txt", text)
    assert (spans(read()), problems(read())) == ([(text, 0, 6)], "")


@pytest.mark.parametrize(
    "text",
    [
        "Ida (00:01): wind is rising",
        "0 9999999999 wind is rising",
        "<p>wind</p> is rising",
        "<|0.00|> wind is rising",
        '{"text": "wind"}',
        "00:04 wind is rising",
        "wind &amp; rain",
        "Deck log\n1\t2\twind is rising",
    ],
)
def test_other_times_and_markup_are_reported(make, read, text):
    make.text("deck.txt", text)
    assert "holds times or markup" in problems(read())


def test_timits_speakers_are_the_folders_inside_its_regions(make):
    (make.root / "deck.wav").unlink()
    for folder in ("TRAIN/DR1/IDA0", "TRAIN/DR2/OLE0", "TEST/DR1/KAI0", "TEST/DR2/UMA0"):
        make.audio(f"{folder}/SA1.WAV")
        make.text(f"{folder}/SA1.TXT", "0 16000 Drop anchor.")
    corpus = check_corpus(make.root)
    clips = [clip for split in corpus.splits for clip in split.utterances]
    assert [clip.speaker for clip in clips] == ["IDA0", "OLE0", "KAI0", "UMA0"]
    assert ({clip.text for clip in clips}, corpus.notes) == ({"Drop anchor."}, [])


def write_textgrid(path, form="long_textgrid", **intervals):
    grid = textgrid.Textgrid()
    for name, entries in intervals.items():
        grid.addTier(textgrid.IntervalTier(name, entries, 0, 6))
    grid.addTier(textgrid.PointTier("clicks", [(1, "x")], 0, 6))
    grid.save(str(path), form, includeBlankSpaces=True)


@pytest.mark.parametrize("form", ["long_textgrid", "short_textgrid"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_textgrid_gives_each_speakers_intervals(make, read, form, encoding):
    path = make.path("deck.TextGrid")
    others = {"translation": [(1, 2.5, "le vent")], "words": [(1, 1.2, "wind")]}
    write_textgrid(path, form, ida=INTERVALS[:1], ole=[(3, 5, 'say "ø"')], **others)
    path.write_text(path.read_text("utf-8"), encoding)
    assert spans(read()) == [TWO[0], ('say "ø"', 3, 2)]
    assert [clip.speaker for clip in read().utterances] == ["ida", "ole"]
    assert read().reading == ["Tiers: 'ida', 'ole'. Not read: 'translation', 'words'."]


def test_tiers_of_the_same_speech_need_a_choice(make, read):
    write_textgrid(make.path("deck.TextGrid"), english=INTERVALS, sami=[(1, 2.5, "biegga")])
    with pytest.raises(EartuneError, match=r"'english', 'sami'.*--tier"):
        read()
    assert spans(read(tier="Eng*")) == TWO
    assert "its tiers are 'english', 'sami'" in problems(read(tier="greek"))


def test_an_aligners_textgrids_give_way_to_the_transcripts(make, read):
    make.text("deck.lab", "wind is rising")
    for name in ("deck.TextGrid", "aligned/deck.TextGrid"):
        write_textgrid(make.path(name), ida=INTERVALS)
    assert spans(read()) == [("wind is rising", 0, 6)]
    assert spans(read("aligned")) == TWO


def test_a_cut_or_oversize_textgrid_is_named(make, read, monkeypatch):
    write_textgrid(path := make.path("deck.TextGrid"), ida=INTERVALS)
    path.write_text(path.read_text().partition("intervals [4]")[0])
    assert "truncated: it has 3 of its 5 intervals" in problems(read())
    monkeypatch.setattr(tiers, "MAX_FILE_BYTES", 100)
    assert "over the limit" in problems(read())


def elan_tier(name, *annotations):
    """Each annotation is its id, its text, and its two slots or the id that it refers to."""
    elements = ""
    for key, text, *place in annotations:
        kind, links = "REF", f'ANNOTATION_REF="{place[0]}"'
        if len(place) == 2:
            kind, links = "ALIGNABLE", f'TIME_SLOT_REF1="{place[0]}" TIME_SLOT_REF2="{place[1]}"'
        elements += (
            f'<ANNOTATION><{kind}_ANNOTATION ANNOTATION_ID="{key}" {links}>'
            f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></{kind}_ANNOTATION></ANNOTATION>"
        )
    return f'<TIER TIER_ID="{name}">{elements}</TIER>'


def test_elan_follows_references_links_and_the_time_origin(make, read):
    times = {"s1": 500, "s2": 2000, "s3": 2500, "s4": 4500}
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="{s}" TIME_VALUE="{t}"/>' for s, t in times.items())
    make.text(
        "session one.eaf",
        '<ANNOTATION_DOCUMENT><HEADER><MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/field/deck.wav"',
        f'TIME_ORIGIN="500"/></HEADER><TIME_ORDER>{slots}',
        '<TIME_SLOT TIME_SLOT_ID="x"/></TIME_ORDER>',
        elan_tier("ref@ida", ("a1", "001", "s1", "s2")),
        elan_tier("tx@ida", ("a2", "wind is rising", "a1")),
        elan_tier("ft@ida", ("a3", "le vent se lève", "a2")),
        elan_tier("tx@ole", ("a4", "reef", "s3", "x"), ("a5", "the sail", "x", "s4")),
        "</ANNOTATION_DOCUMENT>",
    )
    assert (spans(read()), problems(read())) == (TWO, "")
    assert [clip.speaker for clip in read().utterances] == ["ida", "ole"]
    assert spans(read(tier="ft@*")) == [("le vent se lève", 1, 1.5)]
    make.text("session one.eaf", "<ANNOTATION_DOCUMENT><HEAD")
    assert "can't be read as ELAN's XML" in problems(read())


def test_stm_finds_its_audio_and_skips_what_is_marked(make, read):
    make.audio("sph/call.wav", 6, channels=2)
    make.text(
        "stm/call.stm",
        ';; LABEL "O" "Overall"',
        "call 1 ida 1.0 2.5 <o,f0,female> wind is rising",
        "call 1 inter_segment_gap 2.5 3 <o,,unknown> ignore_time_segment_in_scoring",
        "call 2 ole 3 5 reef the sail",
    )
    assert spans(read()) == TWO
    assert [(c.speaker, c.channel) for c in read().utterances] == [("ida", 0), ("ole", 1)]


def srt(*cues):
    for number, (start, end, *lines) in enumerate(cues, 1):
        yield from (number, f"00:00:{start:06.3f} --> 00:00:{end:06.3f}", *lines, "")


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (
            [(0, 1, "go"), (1, 1.01, "go"), (1.01, 2, "go", "go"), (2, 3, "go", "stop")],
            [("go", 0, 1), ("go", 1.01, 0.99), ("stop", 2, 1)],
        ),
        ([(0, 1, "go"), (1, 2, "go on"), (2, 3, "go on now")], [("go on now", 0, 3)]),
        ([(0, 2, "a"), (1, 3, "b"), (2, 4, "c")], [("a", 0, 1), ("b", 1, 1), ("c", 2, 2)]),
        ([(0, 1, "no"), (1, 2, "no"), (2, 3, "no")], [("no", 0, 1), ("no", 1, 1), ("no", 2, 1)]),
    ],
)
def test_rolling_captions_give_each_spoken_line_once(make, read, cues, expected):
    make.text("deck.srt", *srt(*cues))
    assert spans(read()) == expected


def test_subtitles_are_taken_in_the_language_asked_for(make, read):
    for tag, text in {"en-GB": "wind", "fi": "tuuli", "zh-Hans": "风"}.items():
        make.text(f"deck.{tag}.srt", *srt((0, 1, text)))
    assert spans(read(language="en")) == [("wind", 0, 1)]
    with pytest.raises(EartuneError, match=r"deck.en-GB.srt, deck.fi.srt, deck.zh-Hans.srt"):
        read()
    make.audio("mast.wav")
    make.text("mast.fi.srt", *srt((0, 1, "masto")))
    assert problems(read(language="en")) == "has no subtitles in en, only mast.fi.srt"
