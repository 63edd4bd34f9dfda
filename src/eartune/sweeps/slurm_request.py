"""What a sweep's jobs ask Slurm for: the launcher's defaults, less those that the user replaced."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from eartune.config.building import device_count, devices_per_node
from eartune.errors import EartuneError
from eartune.runs.settings import Config

# Each of our defaults, and sbatch's other ways to say it. It takes only one of them.
OTHER_WAYS = {
    "gpus_per_node": {"gpu_gres", "gpus", "gpus_per_task", "gpus_per_socket"},
    "cpus_per_task": {"cpus_per_gpu"},
    "mem_gb": {"mem", "mem_per_node", "mem_per_cpu", "mem_per_gpu"},
    "requeue": {"no_requeue"},
}
GPU_RESOURCES = ("gpu", "shard", "mps")


def request_for(configs: Sequence[Config], settings: Mapping[str, Any]) -> dict[str, Any]:
    """The launcher's settings as submitit is to get them."""
    _check_tasks(configs, settings["tasks_per_node"] * settings["nodes"])
    asked = sbatch_options(settings)
    if gpus := _gpus_in(gres := asked.get("gres", "")):
        asked["gpu_gres"] = gres
        if gpus < (devices := settings["tasks_per_node"]) and settings["gpus_per_node"]:
            place = "SBATCH_GRES" if "SBATCH_GRES" in os.environ else "hydra.launcher.gres"
            raise EartuneError(
                f"{place}={gres} gives each node {gpus} of the {devices} GPUs that trainer.devices "
                f"needs. Make its count {devices}, or set trainer.devices={gpus}."
            )
    replaced = {default for default, others in OTHER_WAYS.items() if others & asked.keys()}
    request = {key: value for key, value in settings.items() if key not in replaced}
    # Some clusters restart only the jobs that ask for it.
    flags = {} if "requeue" in replaced else {"requeue": True}
    # As a setting, submitit would warn that it needs gpus_per_task, which it doesn't.
    flags["cpus_per_gpu"] = request.pop("cpus_per_gpu", None)
    flags |= _flags(settings)
    return request | {"additional_parameters": _given(flags)}


def sbatch_options(settings: Mapping[str, Any]) -> dict[str, Any]:
    """All that sbatch will be told, in its own order: the environment overrules the script."""
    variables = {
        name.partition("_")[2].lower(): value
        for name, value in sorted(os.environ.items(), reverse=True)  # so SBATCH_CLUSTERS wins
        if name.startswith("SBATCH_") or name == "SLURM_CLUSTERS"
    }
    return _given({**settings, **_flags(settings), **variables})


def _flags(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Spelt as submitit spells its own, so that each takes the place of its namesake."""
    flags = settings.get("additional_parameters") or {}
    return {key.replace("-", "_"): value for key, value in flags.items()}


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if not (value is None or value is False)}


def _gpus_in(gres: str) -> int:
    """Count the GPUs in a list of `NAME[:TYPE][:COUNT]`."""
    entries = (entry.removeprefix("gres/").split(":") for entry in gres.split(","))
    counts = (fields[-1] for fields in entries if fields[0] in GPU_RESOURCES)
    return sum(int(count) if count.isdecimal() else 1 for count in counts)


def _check_tasks(configs: Sequence[Config], tasks: int) -> None:
    for devices in (config["trainer"].get("devices", "auto") for config in configs):
        if not isinstance(devices_per_node(devices), int):
            raise EartuneError(
                f"trainer.devices={devices} can't be used with Slurm, which picks the GPUs itself. "
                "Give how many each node needs, such as trainer.devices=2."
            )
    if any(device_count(config) != tasks for config in configs):
        raise EartuneError(
            f"Each job of the array gets {tasks} Slurm tasks, so each needs as many devices. Don't "
            "sweep trainer, trainer.devices or trainer.num_nodes; submit a sweep for each."
        )
