import functools
import pickle

import pytest

from eartune.errors import EartuneError
from eartune.scoring import has_case_or_punctuation, lacks_spaces, make_normalizer, remove_tags


@pytest.mark.parametrize(
    ("text", "folded"),
    [
        ("  Hello,\tWORLD!  ", "hello world"),
        ("It’s 'quoted' — well-known…", "it's quoted well known"),
        ("cafe\u0301 ﬁne Ｗｉｄｅ", "café fine wide"),
        ("Straße İstanbul", "strasse istanbul"),
        ("soft\u00adhyphen zero\u200bwidth", "softhyphen zero width"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("കുറച്ചു ജനത്തിരക്കും ഉണ്ടായി.", "കുറച്ചു ജനത്തിരക്കും ഉണ്ടായി"),
        ("അവന\u0d4d\u200d", "അവൻ"),
        ("வணக்கம் உலகம்!", "வணக்கம் உலகம்"),
        ("สวัสดีครับ", "สวัสดีครับ"),
    ],
)
def test_the_default_folds_style_and_keeps_words_whole(text, folded):
    normalizer = make_normalizer()
    assert normalizer(text) == folded
    assert normalizer(folded) == folded


def test_english_follows_whisper():
    text = "Mr. Smith won't pay twenty-one dollars for the colour"
    assert make_normalizer("english")(text) == "mister smith will not pay $21 for the color"


def test_none_only_evens_out_spaces():
    assert make_normalizer("none")(" Hello,  World! ") == "Hello, World!"


def test_tags_are_dropped_unless_they_are_asked_for():
    assert make_normalizer()("Go <unk> on [door slams]") == "go on"
    assert make_normalizer(drop_tags=False)("Go <unk> on") == "go unk on"
    assert make_normalizer("none")("GO <COMMA> <NOISE> ON <PERIOD>") == "GO, ON."


@pytest.mark.parametrize(
    ("whole", "keyed"),
    [("น้ำ", "น\u0e4d\u0e49\u0e32"), ("ทำ", "ท\u0e4d\u0e32"), ("ນ້ຳ", "ນ\u0ecd\u0ec9\u0eb2")],
)
def test_thai_and_lao_am_has_one_form_of_one_character(whole, keyed):
    assert make_normalizer()(keyed) == make_normalizer()(whole) == whole


def test_a_users_function_is_named_and_checked():
    normalizer = make_normalizer(functools.partial(remove_tags))
    assert normalizer.name == "eartune.scoring.normalizers.remove_tags"
    with pytest.raises(EartuneError, match="returned list"):
        make_normalizer(str.split)("a b")


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(EartuneError, match=r"'basic'.*default, english, none"):
        make_normalizer("basic")


def test_a_normalizer_reaches_other_processes():
    assert pickle.loads(pickle.dumps(make_normalizer()))("A!") == "a"


@pytest.mark.parametrize("text", ["今天 天气 很好", "これはiPhoneです", "สวัสดีครับ"])
def test_scripts_without_spaces_are_recognised(text):
    assert lacks_spaces([text])


@pytest.mark.parametrize("text", ["", "plain", "안녕하세요 여러분", "വാസനാവികൃതി", "we flew to 北京"])
def test_other_scripts_have_spaces(text):
    assert not lacks_spaces([text])


def test_only_mixed_case_or_sentence_marks_count_as_style():
    assert has_case_or_punctuation(["Hello there"])
    assert has_case_or_punctuation(["नमस्ते।"])
    assert not has_case_or_punctuation(["IT'S ALL CAPITALS", "all lower-case", ""])
