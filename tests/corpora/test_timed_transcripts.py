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
        ['"1.0"\t"2.5"\t"wind is rising"', '"3","5","reef the sail"'],
        ["0 10000000 sil", "10000000 25000000 wind is rising", "30000000 50000000 reef the sail"],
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
def test_other_times_and_markup_are_refused_unless_the_text_is_literal(make, read, text):
    make.text("deck.txt", text)
    assert (spans(read()), "holds times or markup" in problems(read())) == ([], True)
    assert spans(read(literal_text=True)) == [(" ".join(text.split()), 0, 6)]


def test_a_time_just_past_the_end_does_not_change_the_unit(make, read):
    make.text("deck.txt", "1000\t2500\twind is rising", "3000\t6400\treef the sail")
    assert (spans(read()), "ends at 6.4 s" in problems(read())) == (TWO[:1], True)


def test_an_aligners_words_are_joined_and_its_phones_refused(make, read):
    words = ["0\t1\tsil", "1\t1.25\twind", "1.25\t1.5\trises", "1.5\t3\tsp", "3\t3.25\treef"]
    make.text("deck.lab", *words)
    assert spans(read()) == [("wind rises", 1, 0.5), ("reef", 3, 0.25)]
    make.text("deck.lab", "1\t1.0625\tw", "1.0625\t1.125\tih")
    assert (spans(read()), "data.tier" in problems(read())) == ([], True)
    assert spans(read(tier="*")) == [("w ih", 1, 0.125)]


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
    assert read().reading[0] == "Tiers: 'ida', 'ole'. Not read: 'translation', 'words'."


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


def test_a_short_textgrid_that_was_cut_is_named(make, read):
    write_textgrid(path := make.path("deck.TextGrid"), "short_textgrid", ida=INTERVALS)
    path.write_text(path.read_text().partition('\n3\n5\n"reef')[0])
    assert (spans(read()), "truncated" in problems(read())) == ([], True)


def test_a_textgrid_may_have_exponents_and_any_label(make, read):
    write_textgrid(path := make.path("deck.TextGrid"), ida=[(1, 2.5, "item [2]: 3 ! go")])
    path.write_text(path.read_text().replace("2.5", "25e-01"))
    assert spans(read()) == [("item [2]: 3 ! go", 1, 1.5)]


def test_initials_are_no_gloss_and_a_translation_is_no_transcript(make, read):
    write_textgrid(make.path("deck.TextGrid"), GE=INTERVALS[:1], nt=INTERVALS[1:])
    assert spans(read()) == TWO
    write_textgrid(make.path("deck.TextGrid"), translation=INTERVALS)
    assert (spans(read()), "data.tier" in problems(read())) == ([], True)
    assert spans(read(translate=True)) == TWO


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


def write_elan(make, links, *tiers):
    """Its slots s0 to s6 are at those seconds, and the others have no time."""
    media = "".join(f'<MEDIA_DESCRIPTOR MEDIA_URL="{u}" TIME_ORIGIN="{t}"/>' for u, t in links)
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="s{n}" TIME_VALUE="{n}000"/>' for n in range(7))
    body = f"<HEADER>{media}</HEADER><TIME_ORDER>{slots}</TIME_ORDER>{''.join(tiers)}"
    make.text("session.eaf", f"<ANNOTATION_DOCUMENT>{body}</ANNOTATION_DOCUMENT>")


def test_elan_counts_from_the_origin_of_the_recording_that_is_there(make, read):
    speakers = elan_tier("ida", ("a", "go", "s0", "s1")), elan_tier("ole", ("b", "no", "s2", "s3"))
    write_elan(make, [("mast.wav", 2000), ("deck.wav", 500)], *speakers)
    assert spans(read()) == [("go", 0.5, 1), ("no", 2.5, 1)]
    make.audio("mast.wav", 6)
    assert (spans(read()), "mast.wav and deck.wav" in problems(read())) == ([], True)


def test_elan_names_an_untimed_annotation_and_skips_what_hangs_from_the_transcript(make, read):
    said = elan_tier(
        "default", ("a", "go", "s0", "s1"), ("b", "lost", "x", "y"), ("c", "no", "s2", "s3")
    )
    lemmas = elan_tier("LEMMA", ("d", "GO", "a")).replace("<TIER", '<TIER PARENT_REF="default"')
    write_elan(make, [("deck.wav", 0)], said, lemmas)
    (problem,) = read().problems
    assert spans(read()) == [("go", 0, 1), ("no", 2, 1)]
    assert problem.where.endswith("[default]:2")


def test_chat_gives_what_can_be_heard(make, read):
    make.text(
        "visit.cha",
        *("@UTF8", "@Begin", "@Languages:\tnld", "@Participants:\tCHI Child, REF Father"),
        "@Media:\tdeck, audio",
        "*CHI:\t<I want> [/] I want (.) &=laughs\n\txxx now ! \x151000_2500\x15",
        "%com:\tpoints",
        "*REF:\tno times .",
        "*REF:\t0 [=! nods] . \x152500_3000\x15",
        "*REF:\t(be)cause ice+cream@c is cold . \x153000_5000\x15",
        "@End",
    )
    split = read()
    assert spans(split) == [
        ("I want I want <unk> now !", 1, 1.5),
        ("cause ice cream is cold .", 3, 2),
    ]
    assert [(c.speaker, c.language) for c in split.utterances] == [("CHI", "nld"), ("REF", "nld")]
    assert problems(split).startswith("it has no times")


def test_transcriber_gives_each_stretch_in_which_one_person_speaks(make, read):
    make.text(
        "news.trs",
        '<Trans audio_filename="deck"><Speakers><Speaker id="a" name="Ida"/></Speakers>',
        '<Turn speaker="a" startTime="0" endTime="2.5"><Sync time="0"/><Sync time="1"/>wind',
        '<Event desc="b"/> is <Comment desc="sic"/>rising</Turn>',
        '<Turn speaker="a b" startTime="2.5" endTime="5"><Sync time="2.5"/><Who nb="1"/>so',
        '<Who nb="2"/>no<Sync time="3"/><Who nb="1"/><Who nb="2"/>reef the sail</Turn></Trans>',
    )
    assert (spans(read()), [clip.speaker for clip in read().utterances]) == (TWO, ["Ida", "b"])
    assert "Left out, segments in which several speak at once: 1." in read().reading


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
    assert problems(read(language="eng")).startswith("has no subtitles in eng, only mast.fi.srt")


@pytest.mark.parametrize("name", ["deck.en.vtt", "deck.vtt"])
def test_subtitles_in_another_language_label_no_speech_unless_they_are_named(make, read, name):
    make.text(name, "WEBVTT", "Language: en", "", *srt((0, 1, "wind")))
    assert (spans(read(language="fi")), "--tier en" in problems(read(language="fi"))) == ([], True)
    assert spans(read(language="fi", tier="en")) == spans(read(language="fi", translate=True))
    assert spans(read(language="fi", tier="en")) == [("wind", 0, 1)]


@pytest.mark.parametrize(
    ("captions", "expected"),
    [
        (
            ["ida (guest): go", "Ole Lund: at 10:30"],
            [("ida (guest)", "go"), ("Ole Lund", "at 10:30")],
        ),
        (["[SPEAKER_00]: go", "so", ">> no"], [("SPEAKER_00", "go"), (None, "so"), (None, "no")]),
        (["Note: wind", "and rain"], [(None, "Note: wind"), (None, "and rain")]),
        (
            ["<ruby>風<rt>かぜ</rt></ruby>だ", "(door slams)"],
            [(None, "風だ"), (None, "[door slams]")],
        ),
    ],
)
def test_captions_lose_what_nobody_says(make, read, captions, expected):
    make.text("deck.vtt", *srt(*((n, n + 1, text) for n, text in enumerate(captions))))
    assert [(clip.speaker, clip.text) for clip in read().utterances] == expected
