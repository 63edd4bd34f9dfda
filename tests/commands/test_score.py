import json
import subprocess
import sys
from pathlib import Path

import pytest

from eartune.commands.cli import main
from eartune.corpora.text_pairs import MAX_TEXT_CHARACTERS


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Scores two texts, and gives the exit code, standard output and standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(reference, hypothesis, *flags):
        for name, text in (("ref.txt", reference), ("hyp.txt", hypothesis)):
            Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
        return main(["score", "ref.txt", "hyp.txt", *flags]), *capsys.readouterr()

    return run


def test_json_is_a_score(run):
    code, output, _ = run("a b c d\n\ne\n", "a x c\nuh\ne\n", "--json")
    score = json.loads(output)
    low, high = score.pop("wer_interval")
    assert code == 0
    assert low < score["wer"] < high
    counts = {"words": 5, "substitutions": 1, "deletions": 1, "insertions": 1, "utterances": 3}
    assert score == {"wer": 0.6, "cer": 0.625, "normalizer": "default"} | counts


def test_lost_case_and_punctuation_show(run):
    _, output, _ = run("Hello, world\n", "hello world\n")
    assert "WER   0.00%" in output
    assert "WER  50.00%  with case and punctuation" in output


def test_encodings_line_ends_and_padding_do_not_count(run):
    _, output, _ = run("café noir\r\n\r\n".encode("utf-16"), "café noir".encode("cp1252"), "--json")
    assert (json.loads(output)["wer"], json.loads(output)["utterances"]) == (0, 1)


@pytest.mark.parametrize("flags", [[], ["--ids"]])
def test_a_code_page_is_named_until_the_option_settles_it(run, flags):
    files = "a добрый вечер друзья\n".encode("cp1251"), "a добрый вечер друзья\n"
    _, output, errors = run(*files, "--json", *flags)
    assert json.loads(output)["wer"] == 0
    assert errors == "note: ref.txt: read as cp1251; --encoding names another.\n"
    _, output, errors = run(*files, "--json", "--encoding", "koi8-r", *flags)
    assert (json.loads(output)["substitutions"], errors) == (3, "")


def test_ids_match_in_any_order_and_a_missing_hypothesis_is_all_deleted(run):
    _, output, errors = run("a one\nb two\nc six ten\n", "b two\na one\nz x\n", "--ids", "--json")
    assert (json.loads(output)["deletions"], json.loads(output)["wer"]) == (2, 0.5)
    assert "hyp.txt: lacks 1 of the ids (c)" in errors
    assert "ref.txt: lacks 1 of the ids (z)" in errors


def test_speakers_widen_the_interval(run):
    Path("utt2spk").write_text("".join(f"u{index} s{index // 10}\n" for index in range(100)))
    reference = "".join(f"u{index} yes\n" for index in range(100))
    hypothesis = "".join(f"u{index} {'yes' if index < 50 else 'no'}\n" for index in range(100))
    by_clip, by_speaker = (
        json.loads(run(reference, hypothesis, "--ids", "--json", *flags)[1])["wer_interval"]
        for flags in ([], ["--utt2spk", "utt2spk"])
    )
    assert by_speaker[0] < by_clip[0] < by_clip[1] < by_speaker[1]


def test_tags_and_a_users_own_normaliser(run):
    Path("my_rules.py").write_text("def spell(text):\n    return text.replace('9', 'niner')\n")
    flags = ["--normalizer", "my_rules.spell", "--drop-tags", "--json"]
    score = json.loads(run("[noise] runway niner\n", "runway 9\n", *flags)[1])
    assert (score["wer"], score["normalizer"]) == (0, "my_rules.spell")


def test_a_script_without_spaces_is_pointed_to_cer(run):
    _, output, errors = run("今天天气很好\n", "今天天气很差\n", "--json")
    assert json.loads(output)["cer"] == pytest.approx(1 / 6)
    assert "go by CER" in errors


@pytest.mark.parametrize(
    ("reference", "hypothesis", "flags", "said"),
    [
        ("a\nb\n", "a\n", [], "ref.txt has 2 lines, but hyp.txt has 1"),
        ("", "", [], "nothing to score"),
        ("a x\na y\n", "a x\n", ["--ids"], "ref.txt:2: duplicate id 'a'"),
        ("a x\n", "b x\n", ["--ids"], "No id of ref.txt"),
        ("a\n", "a\n", ["--normalizer", "basic"], "default, english, none"),
        ("a\n", "a\n", ["--normalizer", "no_such.thing"], "Cannot import"),
        ("a\n", "a\n", ["--encoding", "czech"], "ref.txt: there is no encoding 'czech'"),
        pytest.param("x" * (MAX_TEXT_CHARACTERS + 1), "x", [], "over the limit", id="too long"),
    ],
)
def test_a_mistake_is_explained(run, reference, hypothesis, flags, said):
    code, output, errors = run(reference, hypothesis, *flags)
    assert (code, output) == (2, "")
    assert said in errors


def test_english_scores_a_pipe_without_importing_torch(tmp_path):
    (tmp_path / "ref.txt").write_text("twenty one colours\n")
    script = "import sys; from eartune.commands.cli import main; main(); print(*sys.modules)"
    arguments = ["score", tmp_path / "ref.txt", "/dev/stdin", "--normalizer", "english"]
    command = [sys.executable, "-c", script, *arguments]
    output = subprocess.check_output(command, input="21 colors\n", text=True)
    assert "WER   0.00%" in output
    assert "torch" not in output.split()


PREDICTIONS = "".join(
    json.dumps({"id": key, "reference": said, "hypothesis": heard}) + "\n"
    for key, said, heard in [("k-1", "tie up", "tie it"), ("k-2", "cast off", "cast off")]
)


@pytest.mark.parametrize(
    ("reference", "hypothesis"),
    [
        ("tie up (k-1)\ncast off (k-2)\n", "cast off (k-2 -340)\ntie it (k-1 -12)\n"),
        ("k-1 tie up\nk-2 cast off\n", "k-2 cast off\nk-1 tie it\n"),
        (PREDICTIONS, PREDICTIONS),
        ("k-2 cast off\nk-1 tie up\n", PREDICTIONS),
        ("tie up\ncast off\n", PREDICTIONS),
    ],
)
def test_ids_and_syntax_are_never_scored_as_words(run, reference, hypothesis):
    score = json.loads(run(reference, hypothesis, "--json")[1])
    assert (score["wer"], score["words"]) == (0.25, 4)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "said"),
    [
        ("1 go\n2 stop\n", "1 go\n2 top\n", "If that is its id, give --ids"),
        ("u1 go\nu2 stop\n", "go\nstop\n", "with ids in both files"),
        ("00:00:01 go\n", "go\n", "ref.txt:1: holds times or markup"),
        ("go\n\n\n", "1\n00:00:01,000 --> 00:00:02,000\ngo\n", "hyp.txt:2: holds times"),
        ("ann\tgo\n", "ann\tgo\n", "several columns"),
    ],
)
def test_what_may_be_an_id_or_a_time_is_refused(run, reference, hypothesis, said):
    code, _, errors = run(reference, hypothesis)
    assert (code, said in errors) == (2, True)
    assert run(reference, hypothesis, "--no-ids")[0] == 0


def test_with_no_reference_words_it_gives_the_words_heard(run):
    assert "Words heard: 3, in 2 of 3 clips" in run("[noise]\n\n\n", "you\n\nthank you\n")[1]


def test_numbers_in_digits_are_pointed_out(run):
    assert "--normalizer english" in run("forty two chairs\n", "42 chairs\n")[2]
    assert not run("forty two chairs\n", "forty chairs\n")[2]


def test_a_first_word_can_be_declared_a_word(run):
    assert (
        json.loads(run("a1 go\na2 go\n", "a1 go\na2 go\n", "--no-ids", "--json")[1])["words"] == 4
    )


def test_turkish_capitals_are_folded_as_turkish(run):
    def wer(*arguments):
        return json.loads(run(*arguments, "--json")[1])["wer"]

    assert wer("SICAK İÇECEK\n", "sıcak içecek\n") == 0
    assert wer("SICAK\n", "sicak\n", "--language", "tr") == 1
    assert (
        wer("I AM IN İZMİR AND IT IS " + "VERY " * 50, "i am in izmir and it is " + "very " * 50)
        == 0
    )


@pytest.mark.parametrize(
    ("name", "reference", "hypothesis"),
    [
        ("chinese", "我们学习汉语", "我們學習漢語"),
        ("arabic", "ذَهَبَ أَحْمَدُ", "ذهب احمد"),
        ("persian", "یک کتاب", "يك كتاب"),
        ("hebrew", "שָׁלוֹם", "שלום"),
        ("persian", "خانهٔ بزرگ ۱۲", "خانه بزرگ 12"),
    ],
)
def test_a_second_spelling_is_no_error(run, name, reference, hypothesis):
    def cer(*flags):
        return json.loads(run(reference, hypothesis, "--json", *flags)[1])["cer"]

    assert cer() == cer("--normalizer", name) == 0 < cer("--normalizer", "plain")


@pytest.mark.parametrize(
    ("language", "reference", "hypothesis"),
    [
        ("ar", "على", "علي"),
        ("fa", "آب", "اب"),
        ("ps", "سړی", "سړي"),
        ("ja", "機", "机"),
        (None, "この機", "この机"),
        ("yi", "פּ", "פ"),
    ],
)
def test_what_a_language_tells_apart_stays_an_error(run, language, reference, hypothesis):
    flags = ["--language", language] if language else []
    assert json.loads(run(reference, hypothesis, "--json", *flags)[1])["cer"] > 0


def test_a_corpuss_own_marks_are_not_scored(run):
    files = "{NOISE} it 's a(2) gate\n", "it's a gate\n"
    assert json.loads(run(*files, "--json")[1])["wer"] == 0
    assert json.loads(run(*files, "--json", "--no-ids")[1])["wer"] > 0
