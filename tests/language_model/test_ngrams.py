"""The language model: its probabilities, ARPA files, and keeping scored sentences out."""

import gzip
import math
import subprocess
import sys

import numpy as np
import pytest

from eartune.errors import EartuneError
from eartune.language_model.ngrams import END, START, estimate
from eartune.language_model.reading import LanguageFile

TEXT = "The cat sat on the mat.\nThe cat ate. A dog sat on the cart!\n"
ARPA = """
\\data\\
ngram 1=6
ngram 2=3

\\1-grams:
-99\t<s>\t-0.3
-0.7\t</s>
-2\t<UNK>
-0.5\tCAT\t-0.2
-0.6\tCART
-0.8\tTHE\t-0.4

\\2-grams:
-0.1\t<s> THE
-0.2\tTHE CAT
-0.3\tCAT </s>

\\end\\
"""


def read(tmp_path, text, held_out=(), encoding="utf-8"):
    (tmp_path / "lm.txt").write_bytes(text.encode(encoding))
    return LanguageFile(tmp_path / "lm.txt").model_without(held_out)


@pytest.mark.parametrize("history", [[START], ["the", "cat"], ["dog", "the"], ["new", "word"]])
def test_the_next_words_add_up_to_one_and_so_do_those_that_begin_alike(history):
    ngrams = estimate([line.split() for line in ("the cat sat", "the cart", "a cat sat")], 3)
    words = [*ngrams.vocabulary, END]
    chances = {word: ngrams.probability(history, f"{word} ", 1 / len(words)) for word in words}
    assert sum(chances.values()) == pytest.approx(1)
    begun = ngrams.probability(history, "ca", 2 / len(words))
    assert begun == pytest.approx(chances["cat"] + chances["cart"])


@pytest.mark.parametrize(
    ("text", "likelier", "other"),
    [
        (TEXT, "the cat s", "the cat d"),
        (TEXT, "the cats", "the cxqz"),
        ("Die Straße ist groß.\nDie Straße ist lang.", "DIE STRASSE IST", "die ist strasse"),
        ("我们去北京。\n他们去上海。", "我们去北", "我们去京"),
        ("ฉันกินข้าว\nเขากินปลา", "ฉันกิน", "ฉันนกิ"),
    ],
)
def test_text_of_the_domain_is_likelier_in_any_script(tmp_path, text, likelier, other):
    model, _ = read(tmp_path, text)
    assert model.measure(likelier, has_ended=False)[0] > model.measure(other, has_ended=False)[0]


def test_a_score_only_falls_as_its_text_grows_and_ignores_case_and_marks(tmp_path):
    model, _ = read(tmp_path, TEXT)
    text = "The cat, sat on a zebra."
    scores = [model.measure(text[:end], has_ended=False)[0] for end in range(len(text) + 1)]
    assert (np.diff(scores) <= 1e-9).all()
    assert model.measure(text, has_ended=True) == model.measure("the cat sat on a zebra", True)


@pytest.mark.parametrize(
    ("text", "log10"),
    [("the cat", -0.1 - 0.2 - 0.3), ("cat the cart", -0.3 - 0.5 - 0.2 - 0.8 - 0.4 - 0.6 - 0.7)],
)
def test_an_arpa_file_gives_its_own_probabilities(tmp_path, text, log10):
    (tmp_path / "lm.gz").write_bytes(gzip.compress(ARPA.replace("\n", "\r\n").encode("utf-8-sig")))
    model, _ = LanguageFile(tmp_path / "lm.gz").model_without()
    assert model.measure(text, has_ended=True)[0] / math.log(10) == pytest.approx(log10, abs=0.005)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ARPA[: ARPA.index("-0.3\tCAT")], "cut short"),
        (ARPA.replace("-0.2\tTHE CAT", "THE CAT"), "lm.txt:16: this is no line"),
        (ARPA.replace("-0.2\tTHE", "nan\tTHE"), "lm.txt:16"),
        (ARPA.replace("2=3", "2=900000000"), "over the limit"),
        (ARPA.replace("CAT", "北京").replace("CART", "上海"), "single letters"),
        ("... !\n", "holds no words"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, message):
    with pytest.raises(EartuneError, match=message):
        read(tmp_path, text)


def test_a_file_in_a_windows_code_page_reads_alike(tmp_path):
    text = "Мы идём в большой город, где живут наши друзья.\n" * 3
    models = [read(tmp_path, text, encoding=name)[0] for name in ("utf-8", "cp1251", "utf-16")]
    assert len({model.measure("мы идём в город", True) for model in models}) == 1


def test_scored_sentences_are_left_out_however_the_text_holds_them(tmp_path):
    long = "one two three four five six seven eight nine ten eleven"
    scored = ["ZEBRAS EAT TALL GRASS", "Stop now", "the cat", long, "nowhere to be found"]
    text = TEXT + 'id7 He said: "Zebras eat\ntall grass", and left. Stop now!\n'
    model, left_out = read(tmp_path, text + long.replace("ten", "tin"), scored)
    assert left_out == 3
    known = set(model.ngrams.vocabulary)
    assert not known & {"zebras", "grass", "stop", "one", "nine"}
    assert {"said", "left", "tin"} < known
    assert model.ngrams.lists(["the", "cat"])  # a short one counts only as a whole sentence
    with pytest.raises(EartuneError, match="holds only sentences of the clips"):
        read(tmp_path, "\n".join(scored), scored)


@pytest.mark.parametrize(
    ("scored", "held"),
    [
        ("The pump is leaking oil. Call our night engineer.", "Call our night engineer\nx y"),
        ("KAPIYI AÇTI VE DIŞARI ÇIKTI", "kapıyı açtı ve dışarı çıktı\nx y"),
    ],
)
def test_one_sentence_of_a_clip_is_found_and_so_is_turkish_in_capitals(tmp_path, scored, held):
    model, left_out = read(tmp_path, held, [scored])
    assert (left_out, model.ngrams.vocabulary) == (1, ["x", "y"])


def test_an_arpa_file_may_have_wide_spaces_and_says_if_it_cannot_be_checked(tmp_path):
    model, _ = read(tmp_path, ARPA.replace("CART", "quoi\u00a0?"), ["the cat the cat the cat"])
    assert model.ngrams.vocabulary == ["cat", "quoi", "the"]
    assert LanguageFile(tmp_path / "lm.txt").may_hide(["the cat the cat the cat"])


def test_an_arpa_file_that_was_made_from_the_scored_sentences_is_refused(tmp_path):
    words = list("abcdefgh")
    sections = [[" ".join(words[i : i + n]) for i in range(9 - n)] for n in (1, 2, 3)]
    text = "\\data\\\n" + "".join(f"ngram {n}={len(s)}\n" for n, s in enumerate(sections, 1))
    for n, section in enumerate(sections, 1):
        text += f"\\{n}-grams:\n" + "".join(f"-1 {gram}\n" for gram in section)
    assert read(tmp_path, text, ["h g f e d c b a"])[1] == 0
    with pytest.raises(EartuneError, match="probably made from them"):
        read(tmp_path, text, ["A b c d e f g h."])


@pytest.mark.slow
def test_a_million_words_load_in_a_minute_and_a_gigabyte(tmp_path):
    """Drawn at random, they have more different n-grams than any real text."""
    ranks = np.random.default_rng(0).zipf(1.1, (70_000, 15)) % 60_000
    lines = (" ".join(f"w{7_919 * rank:x}" for rank in row) for row in ranks.tolist())
    (tmp_path / "lm.txt").write_text("\n".join(lines))
    script = """
import pathlib, re, sys, time
from eartune.language_model.reading import LanguageFile
LanguageFile(pathlib.Path(sys.argv[1])).model_without()
status = pathlib.Path("/proc/self/status").read_text()
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", status)[1])
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "lm.txt"])
    seconds, kilobytes = map(float, printed.split())
    assert seconds < 60
    assert kilobytes < 1e6
