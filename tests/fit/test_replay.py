"""Replay, the empty transcript, and the drift that a run reports."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import eartune
from eartune.general_speech import HELD_OUT_FOLDER, REPLAYED_FOLDER
from eartune.recognizers import WhisperRecognizer
from eartune.recognizers.protocol import TokenLoss
from eartune.scoring.drift import describe_drift
from eartune.training.module import SpeechModule
from eartune.training.replay import BasePredictions
from tests.support import tiny
from tests.support.runs import KEEPING, history, last_weights, validations

EACH_STEP = ["trainer.log_every_n_steps=1", "replay.share=0.5"]


class OwnPass(SpeechModule):
    def compute_loss(self, batch):
        encoded = self.recognizer.encode(
            [clip.waveform for clip in batch.clips], [clip.language for clip in batch.clips]
        )
        return self.recognizer.loss(encoded, [clip.label for clip in batch.clips])


class Distilled(SpeechModule):
    def compute_loss(self, batch):
        loss = super().compute_loss(batch)
        with torch.no_grad(), self.model.disable_adapter():
            base = super().compute_loss(batch)
        assert len(loss.logits) == loss.tokens
        return replace(loss, total=loss.total + (loss.logits - base.logits).square().sum())


class WithoutGuides(WhisperRecognizer):
    def loss(self, encoded, labels, label_smoothing=0.0):
        loss = super().loss(encoded, labels, label_smoothing)
        return TokenLoss(loss.total, loss.tokens, loss.correct_tokens)


class Replayed(Callback):
    def on_train_end(self, trainer, module):
        self.clips = module.replay.clips


@pytest.fixture(scope="module")
def general(tmp_path_factory):
    """Speech of the kind that the trained model knows, with no transcripts."""
    folder = tiny.write_corpus(tmp_path_factory.mktemp("general"), train=40, val=0, test=0, seed=5)
    (folder / "train.jsonl").unlink()
    return folder


def test_the_builtin_speech_is_small_varied_and_held_out_apart():
    replayed, held_out = (
        list(folder.glob("*/*.ogg")) for folder in (REPLAYED_FOLDER, HELD_OUT_FOLDER)
    )
    assert sum(file.stat().st_size for file in replayed + held_out) < 3_000_000
    assert len({file.parent.name for file in replayed}) >= 20
    assert len(held_out) == 32
    assert not {file.read_bytes() for file in replayed} & {file.read_bytes() for file in held_out}


@pytest.mark.parametrize("tokens", [5, 1_000])
def test_the_divergence_is_nil_at_the_base_model_and_near_the_whole_one(tokens):
    torch.manual_seed(0)
    base = 6 * torch.randn(7, tokens)
    moved, same = base + torch.randn(7, tokens), base.clone().requires_grad_()
    expected = BasePredictions.of(base)
    whole = (base.softmax(-1) * (base.log_softmax(-1) - moved.log_softmax(-1))).sum(-1).mean()
    assert expected.divergence(moved).item() == pytest.approx(whole.item(), rel=0.02)
    expected.divergence(same).backward()
    assert (expected.divergence(same).item(), same.grad.abs().max() < 1e-5) == (0, True)


def test_replay_keeps_what_training_would_overwrite(
    train_command, adapted_run, general, capsys, tmp_path
):
    renaming = [o for o in adapted_run.read_overrides() if not o.startswith(("hydra", "replay"))]
    settings = [*renaming, "replay=builtin", f"replay.root={general}", "scoring.drift_clips=8"]
    settings += ["replay.share=2", "data.joined_share=0", "trainer.limit_val_batches=0"]
    weights = 1e-3, 100
    free, held = (train_command(*settings, f"replay.weight={w}", name=str(w)) for w in weights)
    far, near = (
        np.mean(list(validations(run, "train/replay_loss").values())[-10:]) / weight
        for run, weight in zip((free, held), weights, strict=True)
    )
    assert near < far / 2
    lost, kept = free.read_summary().drift, held.read_summary().drift
    assert (lost["source"], lost["clips"]) == ("replay.root", 8)
    assert kept["cer"]["all"] < lost["cer"]["all"]
    told = describe_drift(lost)
    assert f"drift    {told}" in capsys.readouterr().out
    eartune.export(free.path, tmp_path / "out")
    assert told in (tmp_path / "out" / "README.md").read_text()


@pytest.mark.parametrize("family", ["whisper", "ctc"])
def test_the_first_step_is_that_of_a_run_without_replay(train, tmp_path, family):
    options = ["trainer.max_steps=3", "objective.spec_augment=0", EACH_STEP[0]]
    if family == "ctc":
        model = tiny.write_ctc_model(tmp_path / "model", dropout=0.0)
        options += ["model=wav2vec2", f"model.name={model}"]
    without = history(train(*options, name="without"))
    steps = history(train(*options, *KEEPING, *EACH_STEP, "data.restyle=false"))
    for figure in ("train/loss", "train/token_accuracy", "train/gradient_norm"):
        assert steps[0][figure] == pytest.approx(without[0][figure], rel=1e-4)
    assert abs(steps[0]["train/replay_loss"]) < 1e-5 < steps[2]["train/replay_loss"]


def test_a_compute_loss_of_ones_own_is_replayed_all_the_same(train):
    options = [*KEEPING, *EACH_STEP, "objective.spec_augment=0", "trainer.max_steps=3"]
    plain, own, distilled = (
        validations(
            train(*options, f"module._target_={__name__}.{name}", name=name), "train/replay_loss"
        )
        for name in ("SpeechModule", "OwnPass", "Distilled")
    )
    assert own == pytest.approx(plain, rel=1e-3, abs=1e-6)
    assert 0 < distilled[3] != plain[3]


def test_a_family_that_knows_no_guides_trains_without_replay_and_says_so(train):
    family = f"model._target_={__name__}.WithoutGuides"
    run = train(*KEEPING, family, "data.restyle=false")
    assert "nothing is replayed" in run.log_path.read_text()
    assert last_weights(run) == last_weights(train(family, name="without"))


def test_a_new_vocabulary_has_nothing_to_keep(train, tiny_ctc_model):
    run = train(
        *KEEPING, "model=wav2vec2", f"model.name={tiny_ctc_model}", "model.vocabulary=corpus"
    )
    assert "nothing is replayed" in run.log_path.read_text()
    assert (run.read_summary().drift, validations(run, "train/replay_loss")) == (None, {})


def test_a_run_without_replay_still_says_what_it_cost(train, tiny_ctc_model):
    ctc = ["model=wav2vec2", f"model.name={tiny_ctc_model}", "callbacks=minimal"]
    run = train(*ctc, "scoring.drift_clips=32", "trainer.limit_val_batches=0")
    drift = run.read_summary().drift
    assert (drift["source"], list(drift["cer"])) == ("builtin", ["all", "english"])
    assert drift["clips"] >= 16
    assert drift["cer"]["all"] > 0


def test_only_the_models_languages_are_replayed(train):
    replayed = Replayed()
    train("replay=builtin", "replay.max_clips=20", "trainer.max_steps=1", callbacks=[replayed])
    assert {clip.language for clip in replayed.clips} == {"en", "de"}


def test_a_folder_of_long_broken_and_the_corpus_own_recordings(train, tiny_corpus, tmp_path):
    corpus = shutil.copytree(tiny_corpus, tmp_path / "all (1)" / "corpus")
    tiny.write_audio(corpus.parent / "long.flac", *[tiny.tones("a b c"), np.zeros(16_000)] * 10)
    (corpus.parent / "broken.wav").write_text("no audio")
    replayed = Replayed()
    options = [f"data.root={corpus}", "replay=builtin", f"replay.root={corpus.parent}"]
    run = train(*options, "scoring.drift_clips=32", "trainer.max_steps=1", callbacks=[replayed])
    assert [clip.utterance.id.split()[0] for clip in replayed.clips] == ["long.flac"] * 8
    assert "broken.wav" in run.log_path.read_text()


def test_a_folder_that_will_not_do_is_refused(refusal, tiny_corpus, tmp_path):
    (tmp_path / "empty").mkdir()
    for root, cause in {
        tmp_path / "absent": "does not exist",
        tmp_path / "empty": "holds no audio",
        tiny_corpus: "too little speech that is not in the run's own corpora",
    }.items():
        message = refusal("replay=builtin", f"replay.root={root}")
        assert str(root) in message
        assert cause in message


def test_the_guard_is_not_given_replayed_speech(refusal, tmp_path):
    corpus = tiny.write_corpus(tmp_path / "general", seed=3)
    guard = [
        "callbacks=forgetting_guard",
        f"callbacks.forgetting_guard.root={corpus / 'val.jsonl'}",
    ]
    assert "or replays it" in refusal(*guard, "replay=builtin", f"replay.root={corpus}")


def test_the_folder_may_move_before_a_resume_but_not_change(train, refusal, general, tmp_path):
    train("replay=builtin", f"replay.root={general}", "trainer.max_epochs=1")
    moved = shutil.copytree(general, tmp_path / "moved")
    assert train("replay=builtin", f"replay.root={moved}").read_summary().steps == 8
    (moved / "train0.wav").unlink()
    changed = refusal("replay=builtin", f"replay.root={moved}", "trainer.max_epochs=3")
    assert "replay.root (its clips) has changed" in changed


def test_a_model_that_was_taught_silence_writes_nothing_here_and_in_its_export(
    train, trained_model, tmp_path
):
    sounds = tmp_path / "sounds"
    sounds.mkdir()
    tiny.write_audio(sounds / "quiet.wav", np.zeros(16_000))
    tiny.write_manifest(
        sounds / "test.jsonl", [{"audio_filepath": "quiet.wav", "text": "", "language": "en"}]
    )

    def heard(model):
        (clip,) = eartune.evaluate(model, sounds).predictions
        return clip.hypothesis

    options = [
        f"model.name={trained_model}",
        "data.silence_share=1",
        "data.silence_noise=0.5",
        "data.joined_share=0",
    ]
    run = train(
        *options,
        "callbacks=minimal",
        "trainer.max_epochs=-1",
        "trainer.max_steps=60",
        "trainer.limit_val_batches=0",
    )
    eartune.export(run.path, tmp_path / "out")
    assert heard(trained_model)
    assert heard(run.path) == heard(tmp_path / "out") == ""
    bans = json.loads((tmp_path / "out" / "generation_config.json").read_text())
    assert bans["eos_token_id"] not in bans["begin_suppress_tokens"]


@pytest.mark.parametrize("noise", [0, 1])
def test_the_clips_in_which_nobody_speaks_are_noises_as_asked(train, noise):
    class Listening(Callback):
        def on_train_batch_start(self, trainer, module, batch, index):
            heard.append((batch.clips[-1].label, bool(batch.clips[-1].waveform.any())))

    heard, options = [], ["data.silence_share=1", "data.joined_share=0", "trainer.max_epochs=1"]
    train(*options, f"data.silence_noise={noise}", callbacks=[Listening()])
    assert heard == [("", bool(noise))] * 4


def test_any_model_transcribes_digital_silence_as_nothing(tiny_model, tmp_path):
    tiny.write_audio(tmp_path / "silence.wav", np.zeros(16_000))
    tiny.write_audio(tmp_path / "faint.wav", 0.002 * tiny.tones("a b"))
    transcriber = eartune.Transcriber(tiny_model, language="en", vad=False)
    assert transcriber.text(tmp_path / "silence.wav") == ""
    assert list(transcriber.segments(tmp_path / "silence.wav")) == []
    assert transcriber.text(tmp_path / "faint.wav")
