"""A job uses the devices that it was given, or says why it can't."""

from types import SimpleNamespace

import pytest
import torch

from eartune.commands.cli import main
from eartune.config.building import devices_per_node
from eartune.config.composing import compose_training
from eartune.devices import check_gpu
from eartune.errors import EartuneError
from eartune.fit.trainer import build_trainer
from eartune.sweeps import launch
from eartune.training.datamodule import SpeechDataModule
from tests.support.runs import sweep_into

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="they pretend to have GPUs")
DEVICE_FORMS = ["auto", "-1", "'0,1'", "[2,3]"]


@pytest.mark.parametrize(
    ("variable", "value"), [("CUDA_VISIBLE_DEVICES", "0"), ("SLURM_JOB_GPUS", "3")]
)
def test_a_job_that_cannot_use_its_gpu_refuses(refusal, monkeypatch, variable, value):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv(variable, value)
    message = refusal("trainer.accelerator=auto")
    assert "pip install --force-reinstall torch==" in message
    assert "trainer.accelerator=cpu" in message


def test_a_gpu_that_torch_has_no_kernels_for_is_refused(monkeypatch):
    def no_kernel(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with DSA")

    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.raises(EartuneError, match=r"\(CUDA error: no kernel image is available\).*V100"):
        check_gpu(torch.device("cuda"), "--device cpu")


@pytest.mark.parametrize("per_node", [{}, {"SLURM_NTASKS_PER_NODE": "1"}])
def test_four_devices_in_a_one_task_allocation_are_refused(refusal, monkeypatch, per_node):
    job = {"SLURM_JOB_ID": "1", "SLURM_JOB_NAME": "mine", "SLURM_NTASKS": "1", **per_node}
    for name, value in (
        job | dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"], "0")
    ).items():
        monkeypatch.setenv(name, value)
    assert "--ntasks-per-node=4" in refusal("trainer.devices=4")


@pytest.mark.parametrize(("model", "wanted"), [("wav2vec2", "cpu"), ("whisper_tiny", "auto")])
def test_ctc_leaves_an_apple_gpu_for_the_cpu(model, wanted, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr("eartune.fit.trainer.MPSAccelerator.is_available", lambda: True)
    monkeypatch.setattr("eartune.fit.trainer.build", lambda _, options, **__: options)
    config = compose_training([f"model={model}"], tmp_path).config
    assert build_trainer(config, tmp_path)["accelerator"] == wanted
    assert ("can't train on an Apple GPU" in caplog.text) == (wanted == "cpu")


def test_ct2_without_its_gpu_libraries_runs_on_the_cpu(tmp_path, caplog):
    from eartune.adapters.origin import Origin
    from eartune.inference.formats import ct2

    opened, tokenizer = [], SimpleNamespace(token_to_id=len)
    (tmp_path / "config.json").write_text("{}")

    def open_model(folder, device_type, index=0):
        def encode(_):
            raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

        opened.append(device_type)
        return SimpleNamespace(encode=encode, feature_extractor=len, hf_tokenizer=tokenizer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ct2, "_open", open_model)
        ct2.Ct2Listener(tmp_path, 1, torch.device("cuda"), Origin())
    assert opened == ["cuda", "cpu"]
    assert "libcublas.so.12 is not found or cannot be loaded), so it runs on the CPU" in caplog.text


@pytest.mark.parametrize(("device", "cores", "workers"), [("cpu", 4, 0), ("cuda", 4, 3)])
def test_loader_workers_suit_the_device(tiny_corpus, monkeypatch, device, cores, workers):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", str(cores))
    data = SpeechDataModule(root=str(tiny_corpus), num_workers="auto")
    data.trainer = SimpleNamespace(strategy=SimpleNamespace(root_device=torch.device(device)))
    assert data._workers() == workers


def test_each_form_of_devices_is_read():
    forms = [2, "2", "auto", -1, "0,1", "3,", [2, 3], [1]]
    assert list(map(devices_per_node, forms)) == [2, 2, None, None, [0, 1], [3], [2, 3], [1]]


@pytest.mark.parametrize("devices", ["two", "0", "[]", "-1", "'0,1'", "[2,3]"])
def test_devices_that_a_cpu_cannot_have_are_refused_by_name(refusal, devices):
    assert refusal(f"trainer.devices={devices}").startswith("trainer.devices=")


def test_automatic_devices_train_under_the_basic_launcher(tiny_overrides, tmp_path):
    (run,) = sweep_into(tmp_path, *tiny_overrides, "trainer.devices=auto").values()
    assert run.read_summary().finished


@pytest.mark.parametrize("devices", DEVICE_FORMS)
@pytest.mark.parametrize(
    ("launcher", "message"),
    [("slurm", "can't be used with Slurm"), ("basic", "needs a process for each run")],
)
def test_a_launcher_refuses_devices_that_it_cannot_give(
    tiny_overrides, tmp_path, monkeypatch, capsys, launcher, message, devices
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    options = [
        f"hydra/launcher={launcher}",
        "trainer.accelerator=gpu",
        f"trainer.devices={devices}",
    ]
    with pytest.raises(SystemExit, match="2"):
        main(["train", "-m", *tiny_overrides, *options, f"hydra.sweep.dir={tmp_path}"])
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("devices", [*DEVICE_FORMS, "2"])
def test_the_local_launcher_renumbers_gpus_only_for_a_count(
    tiny_overrides, tmp_path, monkeypatch, devices
):
    visible = []

    def start(job, slot, _):
        visible.append(slot.get("CUDA_VISIBLE_DEVICES"))
        return type("Process", (), {"poll": lambda _: 1, "returncode": 1})()

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(launch, "_start", start)
    options = ["hydra/launcher=local", "trainer.accelerator=gpu", f"trainer.devices={devices}"]
    with pytest.raises(SystemExit, match="1"):
        sweep_into(tmp_path, *tiny_overrides, *options, "seed=0,1")
    assert set(visible) == ({"0,1", "2,3"} if devices == "2" else {None})
