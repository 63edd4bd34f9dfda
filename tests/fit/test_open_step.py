"""What a fork may change, beyond the examples of docs/forking.md."""

import json
import traceback

import pytest
from lightning.pytorch import Callback
from lightning.pytorch.loops import _TrainingEpochLoop

import eartune
from eartune.runs import RunFolder
from eartune.training.module import SpeechModule
from tests.support.conformance import validation_loss
from tests.support.runs import history, trained_adapter, validations

ONE_STEP = ["trainer.max_steps=1", "trainer.log_every_n_steps=1"]


def module(name):
    return f"module._target_=tests.fit.test_open_step.{name}"


class Doubled(SpeechModule):
    def training_step(self, batch, batch_idx):
        return 2 * super().training_step(batch, batch_idx)["loss"]


class OwnStep(SpeechModule):
    def training_step(self, batch, batch_idx):
        loss = self.compute_loss(batch)
        return loss.total / loss.tokens


class Broken(SpeechModule):
    def __init__(self, **options):
        int("planted")


class ReturnsTensor(SpeechModule):
    def compute_loss(self, batch):
        return super().compute_loss(batch).total


class Unfreezing(SpeechModule):
    def __init__(self, **options):
        super().__init__(**options)
        self.layer = [self.recognizer.model.model.encoder.layers[0].fc1.base_layer]
        self.layer[0].requires_grad_(True)

    def on_before_optimizer_step(self, optimizer):
        self.log("train/unfrozen", min(p.grad.norm() for p in self.layer[0].parameters()))
        super().on_before_optimizer_step(optimizer)


def not_a_number(references, hypotheses):
    return None


def test_an_overridden_training_step_descends_the_loss_that_it_returns(train):
    plain, doubled, own = (
        history(train(*ONE_STEP, *options, name=str(index)))[0]["train/gradient_norm"]
        for index, options in enumerate([[], [module("Doubled")], [module("OwnStep")]])
    )
    assert (doubled, own) == pytest.approx((2 * plain, plain), rel=1e-5)


def test_an_error_in_the_users_class_keeps_its_traceback(train):
    with pytest.raises(ValueError, match="planted") as raised:
        train(module("Broken"))
    assert traceback.extract_tb(raised.tb)[-1].line == 'int("planted")'


def test_unfrozen_weights_get_gradients_and_come_back_with_the_adapter(train, tiny_corpus):
    run = train(module("Unfreezing"), "scoring.monitor=cer", "trainer.log_every_n_steps=1")
    assert history(run)[0]["train/unfrozen"] > 0
    assert any("modules_to_save" in warning for warning in run.read_summary().warnings)
    adapter, step = trained_adapter(run)
    validated = validations(run, "val/loss")[step]
    assert validation_loss(adapter, tiny_corpus) == pytest.approx(validated, rel=1e-5)
    (adapter / "base_weights.safetensors").unlink()
    assert validation_loss(adapter, tiny_corpus) != pytest.approx(validated, rel=1e-5)


def test_pefts_options_reach_the_adapter_that_evaluate_loads(train, trained_model, tiny_corpus):
    options = ["+adapter.rank_pattern={fc1:2}", "+adapter.modules_to_save=[layer_norm]"]
    run = train(f"model.name={trained_model}", *options)
    stored = json.loads((run.adapters_path / "best" / "adapter_config.json").read_text())
    assert (stored["rank_pattern"], stored["modules_to_save"]) == ({"fc1": 2}, ["layer_norm"])
    again = eartune.evaluate(run.path, tiny_corpus).predictions
    assert [clip.hypothesis for clip in again] == [
        clip.hypothesis for clip in run.read_predictions("final")
    ]


@pytest.mark.parametrize("family", ["whisper", "ctc"])
def test_the_loss_brings_its_logits(family, tiny_model, tiny_ctc_model):
    from eartune.recognizers import CtcRecognizer, WhisperRecognizer
    from tests.support.tiny import tones

    is_whisper = family == "whisper"
    model = WhisperRecognizer(str(tiny_model)) if is_whisper else CtcRecognizer(str(tiny_ctc_model))
    loss = model.loss(model.encode([tones("a b"), tones("c")], ["en"] * 2), ["a b", "c"])
    assert loss.logits.shape[1] == model.model.config.vocab_size
    assert (len(loss.logits) == loss.tokens) == is_whisper
    assert loss.logits.requires_grad


def test_a_monitored_loss_is_no_percentage(train, capsys):
    run = train("callbacks=wer_early_stop", "callbacks.early_stopping.monitor=val/loss")
    (line, *_) = (x for x in capsys.readouterr().out.splitlines() if x.startswith("val/loss"))
    assert f"best {validations(run, 'val/loss')[4]:.4g}," in line


def test_a_loop_of_the_users_own_is_refused(refusal):
    class Loop(_TrainingEpochLoop):
        pass

    class Swap(Callback):
        def setup(self, trainer, *_, **__):
            trainer.fit_loop.epoch_loop = Loop(trainer)

    assert "a loop of its own, Loop" in refusal(callbacks=[Swap()])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        (module("ReturnsTensor"), "Return a TokenLoss"),
        ("module._target_=torch.nn.Linear", "must be a subclass"),
        ("+module.strength=1", "strength"),
        ("+adapter.lora_alpha=1", "is called adapter.alpha"),
        ("+adapter.rnak=1", "adapter.rnak is no setting"),
        ("+scoring.metrics.mine={_target_:jiwer.mer}", "whether higher or lower is better"),
        ("+scoring.metrics.wer={_target_:jiwer.mer,direction:min}", "needs another name"),
        (
            "+scoring.metrics.m={_target_:tests.fit.test_open_step.not_a_number,direction:max}",
            "scoring.metrics.m returned None",
        ),
    ],
)
def test_a_mistake_in_a_fork_is_named(refusal, override, message):
    assert message in refusal(override)


class TakenApart(SpeechModule):
    def on_train_end(self):
        folder = RunFolder(self.trainer.default_root_dir)
        (folder.path / "seen.txt").write_text(folder.read_summary().status)


def test_a_modules_last_hook_comes_after_the_final_score(train):
    run = train(f"module._target_={__name__}.TakenApart")
    assert (run.path / "seen.txt").read_text() == "completed"
