"""A program written against a release keeps working."""

import inspect
import pkgutil

import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from eartune.commands.cli import main
from eartune.commands.train import CONFIG_FOLDER
from eartune.runs.settings import flatten
from tests.support.released import INTERFACE

# No page of the manual showed these, and they have gone or take other arguments.
UNDOCUMENTED = {
    "eartune.corpora.prepare_split",
    "eartune.scoring.Normalizer.name",
    "eartune.scoring.unnormalized_wer",
    "eartune.training.schedulers.Plateau",
}
# The defaults that have become those of the configs, as the changelog says.
NEW_DEFAULTS = {
    "patience=5": "patience=2",
    "window='fitted'": "window='cached'",
    "tail_seconds=0.5": "tail_seconds=None",
    "format=1": "format=2",
    "drop_tags=False": "drop_tags=True",
    "num_workers=0": "num_workers='auto'",
    "silence_share=0.0": "silence_share=0.25",
    "speeds=(1.0,)": "speeds=(0.9, 1.0, 1.1)",
    "cache_megabytes=0": "cache_megabytes=256",
    "spec_augment=0.0": "spec_augment=1.0",
    "warmup_steps=20": "warmup_steps=5",
}


def parameters_of(function):
    """As interface.json writes them, in which `...` is a default that is no plain value."""
    written = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any("*" in w for w in written):
            written.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}
        text = stars.get(parameter.kind, "") + parameter.name
        if parameter.default is not parameter.empty:
            is_plain = isinstance(parameter.default, str | int | float | tuple | None)
            text += f"={parameter.default!r}" if is_plain else "=..."
        written.append(text)
    return written


@pytest.mark.parametrize("name", sorted(INTERFACE["names"].keys() - UNDOCUMENTED))
def test_a_public_name_imports_and_takes_its_arguments(name):
    found, released = pkgutil.resolve_name(name), INTERFACE["names"][name]
    if released is None:
        return
    present, released = parameters_of(found), [NEW_DEFAULTS.get(t, t) for t in released]
    by_position = [text for text in released if "*" not in text]
    if "*" in released:
        by_position = released[: released.index("*")]
    assert present[: len(by_position)] == by_position
    assert set(released) <= set(present)
    assert all("=" in text or "*" in text for text in set(present) - set(released))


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
    # Hydra's own Optuna plugin needs an Optuna that no longer works, so eartune's took its place.
    # No run stores a sweeper's target.
    released = {entry for entry in INTERFACE["options"][option] if "hydra_optuna" not in entry}
    assert released <= {*flat, *(f"{k}={v}" for k, v in flat.items())}


def test_the_resolvers_answer():
    config = OmegaConf.create(["${demo_corpus:}", "${gpus_for:gpu,4}", "${gpus_for:cpu,4}"])
    assert config[0].endswith("demo")
    assert list(config)[1:] == [4, None]
