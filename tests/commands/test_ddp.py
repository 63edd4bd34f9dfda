"""Several ranks on the CPU, over gloo."""

import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch import distributed

from eartune.callbacks import TrainingEvents
from eartune.fit.interruption import RunInterrupted, SignalWatch
from eartune.fit.resume import ResumeCheckpoint
from eartune.runs import RunFolder
from tests.support.faults import fault
from tests.support.runs import NOISY, command, finish, history, outcome
from tests.support.warm import train_py

DDP = ["trainer=ddp", "trainer.accelerator=cpu"]
INSTALLED = (str(Path(sys.executable).with_name("eartune")), "train")


@pytest.fixture
def frozen(trained_model):
    """One step that changes nothing, so that every run validates the same weights."""
    return [f"model.name={trained_model}", "optimizer.lr=0", "trainer.max_steps=1"]


def test_seven_clips_get_the_same_counts_at_any_batch_size(train, frozen):
    runs = [train(*frozen, f"data.eval_batch_size={n}", name=str(n)) for n in (1, 3, 7)]
    first, *others = (run.read_predictions("best_validation") for run in runs)
    assert len({clip.hypothesis for clip in first}) > 1
    assert others == [first, first]


def test_ranks_agree_between_steps_without_their_device_or_its_group(monkeypatch):
    """Nothing can be read back from the meta device. The second round is a second training."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    strategy = SimpleNamespace(root_device=torch.device("meta"))
    trainer = SimpleNamespace(world_size=2, strategy=strategy, should_stop=False)
    signals, groups, all_reduce = SignalWatch(), [], distributed.all_reduce
    signals.received = signal.SIGTERM

    def recording(tensor, operation, group=None):
        groups.append(group and distributed.get_backend(group))
        all_reduce(tensor, operation, group)

    monkeypatch.setattr(distributed, "all_reduce", recording)
    for _ in range(2):
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
        try:
            TrainingEvents()._stop_if_asked(trainer)
            with pytest.raises(RunInterrupted, match="143"):
                ResumeCheckpoint(None, None, signals).on_scoring_progress(trainer, "", 0, 1)
        finally:
            distributed.destroy_process_group()
    assert (groups, trainer.should_stop) == (["gloo"] * 4, False)


@pytest.mark.slow
def test_seven_clips_get_the_same_counts_on_three_ranks(train, tiny_overrides, frozen, tmp_path):
    # With 12 clips in the step on any number of ranks, the gradient can be compared too.
    common = [*frozen, "objective.spec_augment=0", "trainer.log_every_n_steps=1"]
    common += ["data.joined_share=0", "data.silence_share=0"]
    alone = train(*common, "data.batch_size=12")
    split = ["trainer.devices=3", "data.batch_size=4", "data.eval_batch_size=2"]
    arguments = [*tiny_overrides, *common, *DDP, *split, f"hydra.run.dir={tmp_path / 'ddp'}"]
    output = finish(command(*arguments, program=INSTALLED))
    together = RunFolder(tmp_path / "ddp")
    assert len(together.read_predictions("best_validation")) == 7
    for name in ("best_validation", "baseline", "final"):
        assert together.read_predictions(name) == alone.read_predictions(name)
    for ours, theirs in zip(history(together), history(alone), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-4)
    assert output.count("on 3 x cpu") == output.count("adapters/best") == 1


@pytest.mark.slow
def test_two_ranks_stop_early_and_resume_after_one_of_them_gets_sigterm(tiny_overrides, tmp_path):
    arguments = [*tiny_overrides, *DDP, *NOISY, fault("SIGTERM", rank=1, step=5)]
    arguments += ["trainer.max_epochs=60", "data.num_workers=1", "scheduler=plateau"]
    arguments += ["callbacks.adaptive_schedule.decay=-0.4"]  # 2 batches on each rank: interval 2
    arguments += ["callbacks.early_stopping.min_delta=10"]  # so that it stops soon
    whole, cut = RunFolder(tmp_path / "whole"), RunFolder(tmp_path / "cut")
    train_py(*arguments, f"hydra.run.dir={whole.path}", SPARE="1")
    assert whole.read_summary().status == "early_stopped"
    assert whole.read_summary().schedule == {"validation_interval": 2, "patience": 3}

    arguments.append(f"hydra.run.dir={cut.path}")
    train_py(*arguments, exit_code=128 + signal.SIGTERM)
    assert (cut.read_summary().status, cut.read_summary().steps) == ("interrupted", 5)
    train_py(*arguments)
    assert outcome(cut) == outcome(whole)
