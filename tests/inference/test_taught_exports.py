"""The real whisper-tiny writes back what it learnt by heart, in each tool."""

import re

import pytest

import eartune
from eartune.errors import EartuneError
from tests.support import by_heart
from tests.support.runs import train_into

pytestmark = pytest.mark.slow

LABELS = ["ฉันกิน", "wa:ki 'n dag", "കേരളം", 'Mail "ann@x" (1/2)']
LONG_LABEL = "കേരളം ഇന്ത്യയുടെ തെക്കുപടിഞ്ഞാറെ അറ്റത്തുള്ള സംസ്ഥാനമാണ് അവിടെ മലയാളം സംസാരിക്കുന്നു എന്ന് പറയാം"
LONG_LABEL += " നദികളും മലകളും കായലും"


def learn(folder, labels, steps):
    corpus = by_heart.write_corpus(folder / "corpus", labels, seconds_per_character=0.1)
    options = ["data=corpus", f"data.root={corpus}", "logger=none", "optimizer.lr=2e-3"]
    options += [*by_heart.settings(corpus), f"trainer.max_steps={steps}"]
    return train_into(folder / "run", *options), corpus


def heard(model, corpus):
    return [clip.hypothesis for clip in eartune.evaluate(model, corpus, split="train").predictions]


def heard_by_the_cards_call(folder, corpus, monkeypatch, capsys):
    """Each clip is given as samples, since a pipeline needs ffmpeg to open a file."""
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    monkeypatch.chdir(folder.parent)
    capsys.readouterr()
    for clip in by_heart.audio_of(corpus):
        exec(code.replace('"clip.wav"', "clip"), {"clip": clip})
    return [line.strip() for line in capsys.readouterr().out.splitlines()]


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    return learn(tmp_path_factory.mktemp("learnt"), LABELS, steps=60)


@pytest.mark.parametrize("kind", ["hf", "ct2", "ggml"])
def test_other_scripts_and_banned_marks(learnt, kind, tmp_path, monkeypatch, capsys):
    run, corpus = learnt
    assert [clip.hypothesis for clip in run.read_predictions("final")] == LABELS
    eartune.export(run.path, tmp_path / "out", format=kind)
    assert heard(tmp_path / "out", corpus) == LABELS
    if kind != "ggml":  # whose card has a shell command
        assert heard_by_the_cards_call(tmp_path / "out", corpus, monkeypatch, capsys) == LABELS


def test_a_label_longer_than_the_tools_usual_limit(tmp_path, monkeypatch, capsys):
    run, corpus = learn(tmp_path, [LONG_LABEL], steps=130)
    assert heard(run.path, corpus) == [LONG_LABEL]
    for kind in ("hf", "ct2"):
        eartune.export(run.path, tmp_path / kind, format=kind)
        assert heard(tmp_path / kind, corpus) == [LONG_LABEL]
        assert heard_by_the_cards_call(tmp_path / kind, corpus, monkeypatch, capsys) == [LONG_LABEL]
    with pytest.raises(EartuneError, match=r"writes up to 2[3-9]\d tokens .* stops after 220"):
        eartune.export(run.path, tmp_path / "ggml", format="ggml")
