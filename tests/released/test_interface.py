"""A program written against a release keeps working."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import eartune
from eartune.commands.cli import main
from eartune.config.composing import CONFIG_FOLDER
from eartune.runs.settings import flatten
from tests.support.released import INTERFACE, LATER_FOLDER
from tests.support.runs import KEEPING, validations

EXAMPLES = (LATER_FOLDER / "examples.md").read_text()
WITH_COMMANDS = re.findall(
    r"```python\n(# (\w+)\.py\n.*?)```\n\n```bash\n(.*?)\n```", EXAMPLES, re.S
)


def example_in(page):
    return re.search(rf"## {page}\n\n```python\n(.*?)```", EXAMPLES, re.S)[1]


@pytest.fixture
def on_the_tiny_model(tiny_overrides, tiny_corpus, tmp_path, monkeypatch):
    """A working folder with the examples' files, in which `eartune.train` takes a moment."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("my_corpus", "other_corpus"):
        Path(name).symlink_to(tiny_corpus)
    Path("interview.m4a").symlink_to(tiny_corpus / "test0.wav")
    for source, name, _ in WITH_COMMANDS:
        Path(f"{name}.py").write_text(source)

    def train_tiny(overrides, train=eartune.train, **options):
        return train([*tiny_overrides, "trainer.max_epochs=1", *overrides], **options)

    monkeypatch.setattr(eartune, "train", train_tiny)
    yield
    for _, name, _ in WITH_COMMANDS:
        sys.modules.pop(name, None)


@pytest.mark.usefixtures("on_the_tiny_model")
@pytest.mark.parametrize("line", [line for _, _, line in WITH_COMMANDS])
def test_an_example_of_forking_trains_with_todays_defaults_on(line):
    _python, program, *arguments = shlex.split(line)
    if program == "train.py":
        assert eartune.train([*KEEPING, *arguments]).summary.finished
    else:
        assert all(run.summary.finished for run in runpy.run_path(program, {}, "__main__")["runs"])


@pytest.mark.usefixtures("on_the_tiny_model")
def test_the_example_of_the_python_functions(capsys):
    exec(example_in("docs/python.md"), names := {})
    summary = names["run"].summary
    assert f"{summary.baseline['wer']} {summary.final['wer']}\n" in capsys.readouterr().out


def test_the_example_of_events(train):
    exec(example_in("docs/callbacks.md"), names := {})
    run = train(callbacks=[names["events"]])
    assert set(validations(run, "anneal/lr_scale").values()) == {1, 0.5}


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_a_command_keeps_its_flags(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert set(INTERFACE["flags"][command]) <= set(
        capsys.readouterr().out.replace(",", " ").split()
    )


@pytest.mark.parametrize("option", INTERFACE["options"])
def test_a_config_option_keeps_its_keys_and_the_spelling_of_its_targets(option):
    with initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        # The default has changed since; a stored run keeps its own.
        composed = compose("train", [option or "scheduler=cosine"], return_hydra_config=True)
    flat = flatten(OmegaConf.to_container(composed))
    # The changelog has the upgrade step for what only Hydra's own Optuna plugin took.
    gone = "hydra_optuna|sweeper.(direction|max_failure_rate|(custom_)?search_space)"
    released = {entry for entry in INTERFACE["options"][option] if not re.search(gone, entry)}
    assert released <= {*flat, *(f"{k}={v}" for k, v in flat.items())}


def test_the_resolvers_answer():
    config = OmegaConf.create(["${demo_corpus:}", "${gpus_for:gpu,4}", "${gpus_for:cpu,4}"])
    assert config[0].endswith("demo")
    assert list(config)[1:] == [4, None]
