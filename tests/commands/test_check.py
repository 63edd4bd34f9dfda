import io
import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from tokenizers import Tokenizer, models, pre_tokenizers

from eartune.commands.cli import main


@pytest.fixture
def corpus(tmp_path):
    for seconds, name in enumerate("ab", 1):
        soundfile.write(tmp_path / f"{name}.wav", np.sin(np.arange(seconds * 8_000)), 8_000)
    rows = "file_name,text,speaker\na.wav,Café,ann\nb.wav,one two three four,bob\n"
    (tmp_path / "metadata.csv").write_text(rows, encoding="utf-8")
    return tmp_path


def add_rows(corpus, *rows):
    with (corpus / "metadata.csv").open("a", encoding="utf-8") as file:
        file.writelines(f"{row}\n" for row in rows)


def test_a_sound_corpus_is_summed_up(corpus, capsys):
    assert main(["check", str(corpus)]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["train", "2", "3.0", "s", "2", "66.7%"] in lines
    assert ["1-2", "s", "1", "#" * 40] in lines
    assert lines[-1] == ["No", "problems", "found."]


def test_json_has_the_totals_and_each_problem(corpus, capsys):
    add_rows(corpus, "gone.wav,hello,cy")
    assert main(["check", str(corpus), "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert (report["utterances"], report["seconds"], report["speakers"]) == (2, 3, 2)
    (problem,) = report["problems"]
    assert (problem["where"], problem["usable"]) == (f"{corpus}/metadata.csv:4", False)
    assert "gone.wav: no such audio file" in problem["problem"]


def test_the_reading_names_the_encoding(corpus, eartune):
    (corpus / "metadata.csv").write_bytes("path,text\nb.wav,Добрый вечер.\n".encode("cp1251"))
    shown = eartune("check", corpus).out
    assert "Encoding: cp1251." in shown
    assert '"Добрый вечер."' in shown


def test_a_language_that_the_model_lacks_is_found_unless_another_is_borrowed(corpus, eartune):
    rows = "file,text,locale\na.wav,Hei.,nb-NO\nb.wav,Ari.,qug\n"
    (corpus / "metadata.csv").write_text(rows)
    (problem,) = json.loads(eartune("check", corpus, "--json", exit_code=1).out)["problems"]
    assert "no token for the language 'qug'" in problem["problem"]
    eartune("check", corpus, "--language", "spa")


def test_list_prints_usable_clips_and_keeps_problems_off_standard_output(corpus, capsys):
    add_rows(corpus, "gone.wav,hello,cy")
    assert main(["check", str(corpus), "--list"]) == 1
    output = capsys.readouterr()
    first, _ = map(json.loads, output.out.splitlines())
    audio = str(corpus / "a.wav")
    assert first == dict(id="a", audio=audio, start=0, duration=1, text="Café", speaker="ann")  # noqa: C408
    assert "metadata.csv:4: unusable" in output.err


def test_a_suspicious_clip_does_not_fail_the_check(corpus, capsys):
    add_rows(corpus, "a.wav,Café,ann")
    assert main(["check", str(corpus)]) == 0
    assert "metadata.csv:4: suspicious" in capsys.readouterr().out


def test_a_common_fault_does_not_hide_a_rare_one(corpus, capsys):
    add_rows(corpus, *(f"gone{index}.wav,hello,cy" for index in range(50)), "a.wav,a,b,c")
    main(["check", str(corpus)])
    output = capsys.readouterr().out
    assert "expected 3 fields" in output
    assert "45 more" in output
    main(["check", str(corpus), "--all"])
    assert capsys.readouterr().out.count("no such audio file") == 50


@pytest.mark.parametrize("flags", [[], ["--list"], ["--json"]])
def test_a_corpus_cannot_write_to_the_terminal(corpus, capsys, flags):
    add_rows(corpus, "\x1b[2J[red]gone.wav,hello,cy", "a.wav,\x9b2J,ann")
    main(["check", str(corpus), *flags])
    output = "".join(capsys.readouterr())
    assert "[red]gone.wav" in output
    assert not {"\x1b", "\x9b"} & set(output)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--column", "text"], "FIELD=NAME"),
        (["--column", "text=said"], "no column 'said'"),
        (["--audio-root", "nowhere"], "not a folder: nowhere"),
        (["--layout", "kaldi"], "with the layout kaldi"),
        (["--model", "."], "Cannot read the limits"),
    ],
)
def test_a_mistaken_option_is_explained(corpus, capsys, flags, said):
    assert main(["check", str(corpus), *flags]) == 2
    assert said in capsys.readouterr().err


def test_a_terminal_that_is_not_utf_8_still_gets_the_list(corpus, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(["check", str(corpus), "--list"]) == 0
    assert "Café".encode() in sys.stdout.buffer.getvalue()


def test_a_files_name_cannot_write_to_the_terminal(corpus, capsys):
    (corpus / "metadata.csv").unlink()
    (corpus / "\x1b[2J.parquet").touch()
    assert main(["check", str(corpus)]) == 2
    assert "\\x1b[2J.parquet" in capsys.readouterr().err


def test_a_models_limits_are_applied_without_importing_torch(corpus, tmp_path_factory):
    model = tmp_path_factory.mktemp("model")
    sizes = {"max_source_positions": 1500, "max_target_positions": 8, "vocab_size": 51865}
    (model / "config.json").write_text(json.dumps({"model_type": "whisper"} | sizes))
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(model / "tokenizer.json"))
    script = "import sys; from eartune.commands.cli import main; main(); print(*sys.modules)"
    arguments = ["check", corpus, "--model", model]
    output = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert "metadata.csv:3: unusable: b has 9 label tokens, over the model's limit of 8" in output
    assert "torch" not in output.split()


def test_check_says_how_it_read_and_applies_the_default_models_limits(eartune, tmp_path):
    for name, seconds in {"short": 2, "long": 31}.items():
        soundfile.write(tmp_path / f"{name}.wav", np.sin(np.arange(8_000 * seconds)), 8_000)
    rows = "file,sentence,lang,mood\nshort.wav,KIZ İYİ,tr,calm\nlong.wav,EVET,tr,calm\n"
    (tmp_path / "metadata.csv").write_text(rows, "utf-8")
    shown = eartune("check", tmp_path, exit_code=1).out
    assert "text from 'sentence', language from 'lang'. Not read: 'mood'." in shown
    assert '"Kız iyi"' in shown
    assert "over the model's limit of 30 s" in shown
    assert "No problems found" in eartune("check", tmp_path, "--model", "none").out
