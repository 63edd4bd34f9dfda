"""On made-up hearings: each sentence is a burst of a second, after a pause of a second."""

import random
import time

import numpy as np
import pytest
import soundfile

from eartune.audio.pauses import cut_into_pieces
from eartune.labelling.matching import Burst, match_clips
from eartune.labelling.typed_text import comparable, typed_words
from eartune.scoring.writing import split_words

SAID = [
    "The ferry leaves at seven.",
    "Nobody had packed a warm coat!",
    "We waited under the old crane,",
    "and gulls fought over a fish.",
    "Then the whistle blew twice.",
]


def clips(typed, heard, pause_seconds=1.0):
    """Each clip's text, with the bursts that it holds."""
    words = typed_words(list(enumerate(typed.split("\n"), 1)))
    bursts = [
        Burst(2 * i, 2 * i + 1, pause_seconds, text, tuple(map(comparable, split_words(text))))
        for i, text in enumerate(heard)
    ]
    return [
        ("".join(words[i].text for i in match.words).strip(), list(match.bursts))
        for match in match_clips(words, bursts, max_seconds=30, min_score=0.5)
    ]


def test_misheard_sentences_keep_the_users_own_words():
    heard = ["the fairy leaves at 7", "no body had pact a warm goat", SAID[2]]
    assert clips("\n".join(SAID[:3]), heard) == [(text, [i]) for i, text in enumerate(SAID[:3])]


def test_what_only_one_side_has_is_left_out():
    typed = ["Part two", SAID[0], "This was never spoken by anyone.", SAID[1], *SAID[3:]]
    heard = ["", SAID[0], SAID[1], "let me just fix this microphone", SAID[3], "", SAID[4]]
    expected = [(SAID[0], [1]), (SAID[1], [2]), (SAID[3], [4]), (SAID[4], [6])]
    assert clips("\n".join(typed), heard) == expected


def test_a_paragraph_is_cut_at_its_sentence_ends():
    expected = [(SAID[0], [0]), (SAID[1], [1]), (f"{SAID[2]} {SAID[3]}", [2, 3]), (SAID[4], [4])]
    assert clips(" ".join(SAID), SAID) == expected


def test_a_line_that_was_wrapped_ends_no_sentence():
    words = typed_words(
        list(enumerate(["Heading", "We waited under", "the crane. Then", "it left."]))
    )
    assert [word.key for word in words if word.ends_sentence] == ["heading", "crane", "left"]


def test_labels_times_and_notes_are_no_part_of_the_text():
    lines = [
        "[00:01:02] IDA: We sail (laughs) at seven.",
        "Ole Berg: Good [door] plan.",
        "He said: no.",
    ]
    words = typed_words(list(enumerate(lines)))
    assert "".join(word.text for word in words) == "We sail at seven. Good plan. He said: no. "
    assert [word.speaker for word in words][3:5] == ["IDA", "Ole Berg"]


def test_a_script_without_spaces_is_matched_by_its_letters():
    typed = "今天天气很好。没有人说过这句。我们去公园散步吧！"
    assert clips(typed, ["今天天汽很好", "我门去公园散步吧"]) == [
        ("今天天气很好。", [0]),
        ("我们去公园散步吧！", [1]),
    ]


def sentences(count):
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghiklmnoprstu", k=5)) for _ in range(400)]
    return [" ".join(generator.choices(words, k=6)) for _ in range(count)]


def test_text_without_any_marks_is_cut_at_pauses_into_clips_that_fit():
    heard = sentences(60)
    found = clips(" ".join(heard), heard, pause_seconds=0.4)
    assert [i for _, bursts in found for i in bursts] == list(range(60))
    assert all(text == " ".join(heard[i] for i in own) and len(own) <= 15 for text, own in found)


def test_text_without_any_marks_is_cut_at_each_pause_of_nearly_a_second():
    heard = sentences(60)
    found = clips(" ".join(heard), heard, pause_seconds=0.9)
    assert found == [(text, [index]) for index, text in enumerate(heard)]


def test_it_finds_its_place_after_a_long_gap_on_either_side():
    heard = sentences(1_500)
    found = clips("\n".join(heard[:100] + heard[600:]), heard[:900] + heard[1_400:])
    assert [text for text, _ in found] == heard[:100] + heard[600:900] + heard[1_400:]


def test_a_phrase_that_is_unique_by_accident_does_not_shift_the_rest():
    once = sentences(20)
    typed, heard = once * 3, once * 3
    del typed[45], heard[5]  # each side now has the same new phrase, in different rounds
    assert len(clips("\n".join(typed), heard)) == 58


def test_its_time_grows_with_the_length_even_if_all_is_said_again_and_again():
    def seconds(heard):
        started = time.process_time()
        assert len(clips("\n".join(heard), heard)) == len(heard)
        return time.process_time() - started

    assert seconds(sentences(30) * 20) < 25 * seconds(sentences(30) * 2)


def test_a_repeated_phrase_takes_little_longer_if_it_is_always_misheard():
    def seconds(heard):
        started = time.process_time()
        found = clips("Say heed again.\n" * 120, [heard] * 120)
        assert [bursts for _, bursts in found] == [[i] for i in range(120)]
        return time.process_time() - started

    assert seconds("say he'd again") < 4 * seconds("say heed again")


@pytest.mark.parametrize("gap_seconds", [0.0, 0.3, 1.0])
def test_pieces_hold_all_the_sound_once_across_passages(tmp_path, gap_seconds):
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, 40_000)
    audio = np.tile(np.concatenate([noise, np.zeros(int(16_000 * gap_seconds))]), 50)
    soundfile.write(tmp_path / "a.wav", audio, 16_000, "FLOAT")
    pieces = list(cut_into_pieces(tmp_path / "a.wav", (0, len(audio) / 16_000), max_seconds=30))
    times = [edge for piece in pieces for edge in (piece.start, piece.end)]
    assert times == sorted(times)
    assert max(piece.end - piece.start for piece in pieces) <= 12.001
    assert sum(np.count_nonzero(p.samples) for p in pieces) == pytest.approx(50 * 40_000, abs=100)
