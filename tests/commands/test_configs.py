"""Every config file composes, and makes the objects that it names."""

import inspect
import pkgutil

import pytest
from hydra import compose, initialize_config_dir
from hydra.core.plugins import Plugins
from hydra.types import HydraContext

from eartune.config.composing import CONFIG_FOLDER, compose_training, resolved
from eartune.fit.build import (
    build_data,
    build_module,
    build_module_parts,
    build_normalizer,
    build_scorer,
    label_data,
    load_model,
)
from eartune.fit.recorder import RunRecorder
from eartune.fit.trainer import build_trainer
from eartune.runs import RunFolder
from eartune.runs.request import Run, Training
from tests.support import tiny_families

OPTIONS = sorted(
    f"{file.parent.relative_to(CONFIG_FOLDER)}={file.stem}"
    for file in CONFIG_FOLDER.glob("*/**/*.yaml")
)


def test_the_options_are_those_of_the_interface():
    promised = "data=demo data=corpus model=whisper_large_v3 adapter=full callbacks=minimal"
    promised += " trainer=ddp scheduler=plateau logger=none hydra/sweeper=shared"
    assert set(promised.split()) <= set(OPTIONS)


@pytest.mark.parametrize("option", OPTIONS)
def test_each_option_composes_and_instantiates(
    option, tiny_model, tiny_ctc_model, tiny_corpus, tmp_path
):
    model = tiny_ctc_model if option == "model=wav2vec2" else tiny_model
    if write := tiny_families.WRITERS.get(option.removeprefix("model=")):
        model = write(tmp_path / "model")
    overrides = [option, f"model.name={model}", f"data.root={tiny_corpus}"]
    if option == "model=mms":
        overrides.append("model.target_lang=deu")
    if option == "callbacks=forgetting_guard":
        overrides.append(f"callbacks.forgetting_guard.root={tiny_corpus}")
    if option.startswith("hydra/sweeper/sampler"):
        overrides.append("hydra/sweeper=optuna")
    if option == "experiment=annealed_mix":
        overrides.append(f"data.extra.general.root={tiny_corpus}")
    with initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
        from hydra.core.global_hydra import GlobalHydra

        composed = compose("train", overrides, return_hydra_config=True)
        context = HydraContext(GlobalHydra.instance().config_loader(), None)
        sweeper = Plugins.instance().instantiate_sweeper(
            hydra_context=context, task_function=print, config=composed
        )
    assert type(sweeper).__name__ == composed.hydra.sweeper._target_.rpartition(".")[2]

    config = resolved(composed)
    if option == "trainer=gpu":
        assert config["trainer"]["accelerator"] == "gpu"
        config["trainer"]["accelerator"] = "auto"  # the rest of it, on whatever is here
    run, trainer = Run(RunFolder(tmp_path), config, overrides), build_trainer(config, tmp_path)
    parts, data = build_module_parts(config), build_data(config)
    normalizer, recognizer = build_normalizer(config, data), load_model(config, parts["adapter"])
    label_data(data, run, recognizer, normalizer, trainer)
    module = build_module(config, parts, recognizer, data, normalizer, trainer)
    scorer = build_scorer(config, module, data, trainer)
    recorder = RunRecorder(run, Training(run.folder, [run]), scorer, facts={})
    assert len(recorder.tracking.loggers) == len(config.get("logger", {}))
    assert len(recorder.callbacks) >= max(len(config.get("callbacks", {})), 1)


@pytest.mark.parametrize(
    "option",
    [
        *(f"model={name}" for name in ("whisper_tiny", "wav2vec2", "parakeet_ctc", "moonshine")),
        *("scheduler=cosine", "scheduler=plateau"),
    ],
)
def test_a_class_has_the_defaults_of_its_config(option, tmp_path):
    config = compose_training([option, "data=corpus"], tmp_path).config
    nodes = [config[key] for key in ("model", "adapter", "scheduler", "averaging", "data")]
    nodes += [config["module"] | config["objective"], *config["callbacks"].values()]
    for node in nodes:
        parameters = inspect.signature(pkgutil.resolve_name(node["_target_"])).parameters
        for key in node.keys() & parameters.keys() - {"name", "monitor"}:
            default = parameters[key].default
            default = list(default) if isinstance(default, tuple) else default
            assert default == node[key] or (default, node[key]) == (None, {}), (node, key)
