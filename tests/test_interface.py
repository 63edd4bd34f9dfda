"""`import eartune`: it gives what the commands give, and leaves its host alone."""

import json
import signal
import subprocess
import sys

import pytest
from lightning.pytorch import Callback, Trainer

import eartune as library
from tests.support import faults
from tests.support.runs import outcome

# In a process of its own, since the first import of a library is what changes most.
HOST = """
import json, logging, os, random, signal, sys, warnings
logging.basicConfig(stream=sys.stderr)
signal.signal(signal.SIGTERM, lambda *_: None)

def state():
    loggers = [logging.getLogger(), logging.getLogger("eartune")]
    return {
        "logging": [(list(x.handlers), x.level, x.propagate) for x in loggers],
        "warning filters": list(warnings.filters),
        "argv": list(sys.argv),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "folder": os.getcwd(),
        "kernel caches": os.environ.get("ONEDNN_PRIMITIVE_CACHE_CAPACITY"),
    }

def report(step):
    changed = [name for name, value in state().items() if value != before[name]]
    print(json.dumps([step, changed, "torch" in sys.modules, len(allocator_calls)]))

before, allocator_calls = state(), []
import eartune
report("import")
with warnings.catch_warnings():  # torch adds filters
    import eartune.devices
model, audio, folder, *overrides = sys.argv[1:]
set_allocator = eartune.devices._set_allocator
eartune.devices._set_allocator = lambda new: (allocator_calls.append(new), set_allocator(new))
eartune.Transcriber(model).text(audio)
report("Transcriber")
eartune.train(overrides, folder=folder)
report("train")
"""


def test_the_host_program_is_left_as_it_was(trained_model, tiny_corpus, tiny_overrides, tmp_path):
    arguments = [
        trained_model,
        tiny_corpus / "test0.wav",
        tmp_path,
        *tiny_overrides,
        "logger=wandb",
    ]
    host = subprocess.run([sys.executable, "-c", HOST, *arguments], capture_output=True, text=True)
    assert host.returncode == 0, host.stderr
    assert [json.loads(line) for line in host.stdout.splitlines() if line.startswith("[")] == [
        ["import", [], False, 0],
        ["Transcriber", [], True, 0],
        ["train", [], True, 2],  # tuned, and put back
    ]
    assert "INFO:eartune" in host.stderr


def test_each_result_is_its_commands_json(adapted_run, tiny_corpus, eartune):
    for result, command in [
        (library.check(tiny_corpus), ["check", tiny_corpus]),
        (library.compare(adapted_run.path), ["compare", adapted_run.path]),
        (
            library.evaluate(adapted_run.path, tiny_corpus, split="val"),
            ["evaluate", adapted_run.path, tiny_corpus, "--split", "val"],
        ),
    ]:
        assert json.loads(json.dumps(result.to_json())) == json.loads(
            eartune(*command, "--json").out
        )


def test_train_makes_the_commands_run_and_shows_callbacks_the_real_trainer(train, train_command):
    class Watch(Callback):
        def on_train_end(self, trainer, module):
            self.trainer_type = type(trainer)

    watch = Watch()
    assert outcome(train(callbacks=[watch])) == outcome(train_command(name="command"))
    assert watch.trainer_type is Trainer


def test_ctrl_c_saves_and_raises_what_a_notebook_expects(train, monkeypatch, capsys):
    step = "eartune.training.module.SpeechModule.training_step"
    faults.signal_at(step, 3, signal.SIGINT.name, monkeypatch)
    with pytest.raises(KeyboardInterrupt):
        train()
    train()
    assert "Resuming at step 3" in capsys.readouterr().out


def test_runs_without_a_folder_get_one_each(tiny_overrides, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (library.train([*tiny_overrides, "trainer.max_steps=1"]) for _ in range(2))
    assert sorted((tmp_path / "outputs").iterdir()) == sorted([first.path, second.path])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: library.train("seed=1 data=corpus"), "as a list"),
        (lambda: library.train(["trainer.max_epoch=1"]), "Did you mean trainer.max_epochs"),
        (lambda: library.train(["sweep=lr_rank"]), "make a sweep"),
        (lambda: library.train(callbacks=[print]), "no Lightning callback"),
        (lambda: library.check("/no/such/corpus"), "/no/such/corpus"),
        (library.compare, "nothing to compare"),
    ],
)
def test_a_mistake_is_an_eartune_error(call, message):
    with pytest.raises(library.EartuneError, match=message):
        call()
