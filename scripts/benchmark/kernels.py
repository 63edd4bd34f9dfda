"""Count the kernels of a step and of a decoded token as a GPU would, beside the recipe's.

    python -m scripts.benchmark.kernels [--layers 12]

It needs no GPU and no weights. On short clips a fast GPU waits for the host, so these counts and
the host's time set its speed. The model has whisper-small's depth and almost no width, and the
clips are very short, which leaves a CPU no arithmetic either. Each contender runs in its own
trainer, in bfloat16, and eartune takes the choices that it takes on a GPU.
"""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, median
from typing import Any
from unittest.mock import patch

import torch
import transformers
from lightning.pytorch import Callback
from peft import get_peft_model
from torch.utils._python_dispatch import TorchDispatchMode

import eartune
from eartune.adapters.half_precision import hold_frozen_in
from eartune.config.overrides import path_override
from eartune.console import quiet_models
from scripts.benchmark import recipe
from tests.support import tiny

LAPS = 20  # eartune records its cached window once in so many steps
POSITIONS, CLIPS = 25, 2  # the recipe's window is cut to that of eartune's clips
RANK = 2  # of both adapters, which would otherwise be wider than the model


@dataclass(frozen=True)
class Cost:
    kernels: float  # the mean
    host_ms: float  # the median


class Laps(TorchDispatchMode):
    """Times the first laps and counts the kernels of as many more, since counting is slow."""

    def __init__(self, laps: int = LAPS) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._laps, self._seconds, self._kernels = laps, list[float](), list[int]()
        self._counting, self._started = ExitStack(), 0.0

    def start(self) -> None:
        if len(self._seconds) == self._laps:
            self._kernels.append(0)
            self._counting.enter_context(self)
        self._started = time.process_time()

    def stop(self) -> None:
        if len(self._seconds) < self._laps:
            self._seconds.append(time.process_time() - self._started)
        self._counting.close()

    def cost(self) -> Cost:
        return Cost(fmean(self._kernels[: self._laps]), 1000 * median(self._seconds))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_copied_over = func is torch.ops.aten.lift_fresh.default  # made from the host's values
        only_names_memory = func.is_view or "empty" in func.__name__ or "_view" in func.__name__
        # Reading a value is no kernel, and logged figures, which are in float64, stay on the host.
        is_on_host = isinstance(result, int | float) or (
            isinstance(result, torch.Tensor) and result.dtype == torch.float64
        )
        is_launched = (is_copied_over or not only_names_memory) and func.namespace == "aten"
        self._kernels[-1] += is_launched and not is_on_host
        return result


def token_cost(model: Any, decode: Any) -> Cost:
    """A lap runs from one token's logits to the next one's. `decode` must never end early."""
    laps, tokens = Laps(tiny.MAX_TOKENS // 3), list[None]()

    def next_lap(*_: Any) -> None:
        if tokens:
            laps.stop()
        tokens.append(None)
        laps.start()

    with model.proj_out.register_forward_pre_hook(next_lap):
        decode()
    laps.stop()
    return laps.cost()


class EartuneMeter(Callback):
    def __init__(self) -> None:
        self.laps = Laps()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        hold_frozen_in(module.model, torch.bfloat16)

    def on_train_batch_start(self, *_: Any) -> None:
        self.laps.start()

    def on_train_batch_end(self, *_: Any) -> None:
        self.laps.stop()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        whisper = module.eval().recognizer
        whisper.tokens.never_decoded = list(range(1, whisper.model.config.vocab_size))
        with module.scoring_weights().in_use(), torch.no_grad():
            encoded = whisper.encode([tiny.tones("a")] * CLIPS, ["en"] * CLIPS)
            self.token = token_cost(whisper.model, lambda: whisper.transcribe(encoded))


def measure_eartune(model: Path, folder: Path) -> tuple[Cost, Cost]:
    """Its step has the defaults, but a smaller batch, of which one clip is still replayed."""
    corpus, general = folder / "corpus", folder / "general"
    general.mkdir()
    corpus.mkdir()
    for word in "ab":
        tiny.write_audio(general / f"{word}.wav", tiny.tones(word))
    for split, count in {"train": 2 * LAPS * CLIPS, "val": 1}.items():
        clips = [{"audio": f"{split}{n}.wav", "text": "a", "language": "en"} for n in range(count)]
        for number, clip in enumerate(clips):
            tiny.write_audio(corpus / clip["audio"], tiny.tones("a", 0.3 + (number + count) / 4000))
        tiny.write_manifest(corpus / f"{split}.jsonl", clips)
    places = {"model.name": model, "data.root": corpus, "replay.root": general}
    overrides = ["data=corpus", *(path_override(key, path) for key, path in places.items())]
    overrides += [f"data.batch_size={CLIPS}", f"replay.share={1 / CLIPS}", "logger=none"]
    overrides += ["trainer=cpu", "trainer.precision=bf16-mixed", "trainer.max_epochs=1"]
    overrides += [f"adapter.rank={RANK}", f"adapter.alpha={2 * RANK}"]
    overrides += ["model.end_positions=0", "scoring.drift_clips=0", "data.restyle=false"]
    meter = EartuneMeter()
    with (
        patch("eartune.recognizers.whisper.windows.waits_for_launches", lambda _: True),
        patch("eartune.recognizers.whisper.decoding.waits_for_launches", lambda _: True),
    ):
        eartune.train(overrides, folder=folder / "run", callbacks=[meter])
    return meter.laps.cost(), meter.token


def measure_recipe(model: Path, folder: Path) -> tuple[Cost, Cost]:
    laps = Laps(LAPS // 2)

    class Meter(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            laps.start()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            laps.stop()

    def one_kernel_dropout(rows: Any, p: float, training: bool, *_: Any) -> Any:
        return torch.native_dropout(rows, p, True)[0] if training and p else rows

    config = transformers.WhisperConfig.from_pretrained(model, max_source_positions=POSITIONS)
    base: Any = transformers.WhisperForConditionalGeneration(config)
    base.generation_config = transformers.GenerationConfig.from_pretrained(model)
    features = torch.randn(config.num_mel_bins, 2 * POSITIONS)
    example = {"input_features": features, "labels": torch.arange(5)}
    arguments = recipe.training_arguments(folder, epochs=1, max_tokens=1, cpu_bf16=True)
    arguments.per_device_train_batch_size = CLIPS + 1
    arguments.eval_strategy = arguments.save_strategy = "no"
    arguments.load_best_model_at_end, arguments.disable_tqdm = False, True
    adapted: Any = get_peft_model(base, replace(recipe.lora_config(), r=RANK))
    trainer: Any = transformers.Seq2SeqTrainer(
        adapted, arguments, recipe.collate, [example] * LAPS * (CLIPS + 1), callbacks=[Meter()]
    )
    with patch("torch.nn.functional.dropout", one_kernel_dropout):
        trainer.train()

    def decode() -> None:
        tokens = dict.fromkeys(("min_new_tokens", "max_new_tokens"), tiny.MAX_TOKENS - 4)
        base.eval().generate(features.expand(CLIPS, -1, -1), language="en", **tokens)

    return laps.cost(), token_cost(base, decode)


def write_deep_model(folder: Path, layers: int, width: int = 4, heads: int = 1) -> Path:
    tiny.write_model(folder)
    config = transformers.WhisperConfig.from_pretrained(folder, d_model=width)
    for side in ("encoder", "decoder"):
        sizes = {"layers": layers, "attention_heads": heads, "ffn_dim": 2 * width}
        config.update({f"{side}_{name}": size for name, size in sizes.items()})
    model: Any = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    tiny.fill(model, seed=0)
    model.save_pretrained(folder)
    return folder


def measure(layers: int) -> dict[str, tuple[Cost, Cost]]:
    """The recipe's cost and eartune's, for a `step` and a `token`."""
    with (
        tempfile.TemporaryDirectory() as name,
        patch.dict("os.environ", EARTUNE_CACHE=name),
        torch.backends.mkldnn.flags(enabled=False),  # its set-up would be timed, and a GPU has none
        redirect_stdout(sys.stderr),
    ):
        model = write_deep_model(Path(name, "model"), layers)
        theirs, ours = measure_recipe(model, Path(name)), measure_eartune(model, Path(name))
    return {"step": (theirs[0], ours[0]), "token": (theirs[1], ours[1])}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--layers", type=int, default=12, help="large-v3 has 32")
    torch.set_num_threads(1)
    costs = measure(parser.parse_args().layers)
    print("| | The recipe | eartune | Share |\n|---|---|---|---|")
    for name, (theirs, ours) in costs.items():
        for title, key, digits in ("Kernels", "kernels", 0), ("Host's ms", "host_ms", 1):
            a, b = getattr(theirs, key), getattr(ours, key)
            print(f"| {title} for a {name} | {a:,.{digits}f} | {b:,.{digits}f} | {b / a:.0%} |")


if __name__ == "__main__":
    with quiet_models():
        main()
