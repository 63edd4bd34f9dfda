"""The LightningModule: one for every recogniser and adapter."""

import math
import random
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from eartune.adapters import (
    AdapterMethod,
    load_trainable_weights,
    set_adapter_dropout,
    trainable_weights,
)
from eartune.batching.augmentation import SpecAugment
from eartune.batching.loading import AudioBatch
from eartune.corpora import Problem
from eartune.errors import EartuneError
from eartune.recognizers import Recognizer
from eartune.recognizers.cpu_memory import LargeBatchWatch
from eartune.scoring import Normalizer
from eartune.training.evaluation import (
    Evaluation,
    evaluate_batch,
    gather_from_ranks,
    is_mostly_blank,
)
from eartune.training.schedulers import make_scheduler

# A step's true token count is known only after its last micro-batch, on all ranks. Until then the
# loss is divided by this, which keeps half-precision gradients in range.
NOMINAL_TOKENS = 128


class SpeechModule(LightningModule):
    """`lr_scale`, `adapter_dropout`, `label_smoothing` and `spec_augment` can change mid-run."""

    def __init__(
        self,
        recognizer: Recognizer[Any],
        adapter: AdapterMethod,
        optimizer: Callable[..., Optimizer],
        scheduler: Callable[..., LRScheduler],
        normalizer: Normalizer,
        monitor: str = "val/wer",
        monitored_set: str | None = None,
        label_smoothing: float = 0.0,
        spec_augment: float = 0.0,
        seed: int = 0,
        bf16_steps: bool = False,  # on a CPU, whose validations stay in float32
    ) -> None:
        super().__init__()
        _seed_generators(seed)
        self.recognizer = recognizer
        self.model = adapter.attach(recognizer)
        self.normalizer = normalizer
        self.monitor = monitor
        self.monitored_set = monitored_set
        self.label_smoothing = label_smoothing
        self.spec_augment = spec_augment
        self.lr_scale = 1.0
        self.seed = seed
        self.bf16_steps = bf16_steps
        self.last_validation = Evaluation()  # of the monitored set
        self.problems: dict[Problem, None] = {}  # unreadable clips, in the order they were met
        # By validation set: a rate's name and the base model's value, to log the rise over it.
        self.base_rates: dict[str, tuple[str, float]] = {}
        self._make_optimizer = optimizer
        self._make_scheduler = scheduler
        self._adapter_dropout: float = getattr(adapter, "dropout", 0.0)
        self._large_batches = LargeBatchWatch()
        self._step_sums: list[Tensor] = []
        self._validations: dict[str, Evaluation] = {}

    @property
    def adapter_dropout(self) -> float:
        return self._adapter_dropout

    @adapter_dropout.setter
    def adapter_dropout(self, probability: float) -> None:
        set_adapter_dropout(self.model, probability)
        self._adapter_dropout = probability

    def on_fit_start(self) -> None:
        self.train()  # pretrained models load in eval mode, and Lightning leaves them so

    def on_train_batch_start(self, batch: AudioBatch, batch_idx: int) -> None:
        # Dropout and masks then depend on the position alone: not on validations or resumes.
        _seed_generators(self.seed, self.current_epoch, batch_idx, self.global_rank)
        if self.device.type == "cpu":
            self._large_batches.expect(batch.audio_seconds)

    def training_step(self, batch: AudioBatch, batch_idx: int) -> dict[str, Any]:
        self.problems.update(dict.fromkeys(batch.problems))
        labels = [clip.label if len(clip.waveform) else None for clip in batch.clips]
        with torch.autocast("cpu", torch.bfloat16) if self.bf16_steps else nullcontext():
            encoded = self.recognizer.encode(
                [clip.waveform for clip in batch.clips],
                [clip.language for clip in batch.clips],
                augment=SpecAugment(self.spec_augment) if self.spec_augment else None,
            )
            loss = self.recognizer.loss(encoded, labels, self.label_smoothing)
        total = loss.total.detach()
        self._step_sums.append(
            torch.stack([total, total.new_tensor(loss.tokens), loss.correct_tokens])
        )
        return {"loss": loss.total / NOMINAL_TOKENS, "mean_loss": total / max(loss.tokens, 1)}

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Turn the gradient into that of the mean over all the step's tokens, before clipping."""
        sums = self.trainer.strategy.reduce(torch.stack(self._step_sums).sum(0), reduce_op="sum")
        self._step_sums.clear()
        total, tokens, correct_tokens = sums.tolist()
        tokens = max(tokens, 1)
        already_divided_by = (
            NOMINAL_TOKENS * self.trainer.accumulate_grad_batches * self.trainer.world_size
        )
        gradients = [p.grad for p in self.parameters() if p.grad is not None]
        torch._foreach_mul_(gradients, already_divided_by / tokens)
        gradient_norm = float(torch.nn.utils.get_total_norm(gradients))
        # A loss scaler expects overflowing gradients now and then, and skips those steps.
        has_scaler = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        if not math.isfinite(total) or not (has_scaler or math.isfinite(gradient_norm)):
            raise EartuneError(
                f"The loss or its gradient is not finite at step {self.global_step + 1} (loss "
                f"{total / tokens}). Lower optimizer.lr, or set trainer.precision=32-true."
            )
        metrics = {
            "train/loss": total / tokens,
            "train/token_accuracy": correct_tokens / tokens,
            "train/gradient_norm": gradient_norm,
            "train/lr": optimizer.param_groups[0]["lr"],
        }
        self._log_exactly(metrics, self.global_step + 1)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        # Scaled for the step alone, so that schedulers never build on the scaled rate.
        rates = [group["lr"] for group in optimizer.param_groups]
        for group in optimizer.param_groups:
            group["lr"] *= self.lr_scale
        optimizer.step(closure=optimizer_closure)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    def on_validation_epoch_start(self) -> None:
        self._validations = defaultdict(Evaluation)

    def validation_step(self, batch: AudioBatch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.problems.update(dict.fromkeys(batch.problems))
        self._validations[batch.corpus_name].add(
            evaluate_batch(
                self.recognizer,
                batch,
                self.normalizer,
                stock_window=batch.stock_window,
                with_loss=True,
            )
        )

    def on_validation_epoch_end(self) -> None:
        self.share_problems()
        monitored_set = self.monitored_set or next(iter(self._validations))
        logged = {}
        for name, part in self._validations.items():
            evaluation = part.over_all_ranks()
            prefixes = [f"val/{name}"] if len(self._validations) > 1 else []
            if name == monitored_set:
                self.last_validation = evaluation
                prefixes.append("val")
            metrics = evaluation.metrics()
            if self.recognizer.new_modules:
                metrics["blank"] = is_mostly_blank(evaluation.predictions)
            if name in self.base_rates:
                rate, base_value = self.base_rates[name]
                metrics["forgetting"] = metrics[rate] - base_value
            for metric, value in metrics.items():
                logged.update({f"{prefix}/{metric}": value for prefix in prefixes})
        self._log_exactly(logged, self.global_step)
        if self.trainer.state.fn == "fit" and not self.trainer.sanity_checking:
            for config in self.trainer.lr_scheduler_configs:
                if isinstance(config.scheduler, ReduceLROnPlateau):
                    config.scheduler.step(logged[self.monitor])

    def share_problems(self) -> None:
        for problems in gather_from_ranks(self.problems):
            self.problems.update(problems)

    def configure_optimizers(self) -> Any:
        optimizer = self._make_optimizer([p for p in self.parameters() if p.requires_grad])
        steps = self.trainer.estimated_stepping_batches
        scheduler = make_scheduler(
            self._make_scheduler, optimizer, math.inf if steps == -1 else steps
        )
        timing: dict[str, Any] = {"interval": "step"}
        if isinstance(scheduler, ReduceLROnPlateau):
            # Stepped above, once per validation; Lightning's timing could feed it a stale rate.
            timing = {"interval": "epoch", "frequency": sys.maxsize, "monitor": self.monitor}
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **timing}}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = trainable_weights(self)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        load_trainable_weights(self, checkpoint["state_dict"])
        checkpoint["state_dict"] = self.state_dict()  # whole, for Lightning's strict load

    def _log_exactly(self, metrics: Mapping[str, float], step: int) -> None:
        """In float64, and under the number of steps done, which Lightning gives as one less."""
        dtype = torch.float32 if self.device.type == "mps" else torch.float64
        for name, value in {**metrics, "step": step}.items():
            self.log(name, torch.tensor(value, dtype=dtype, device=self.device), batch_size=1)


def _seed_generators(*position: int) -> None:
    seed = int(np.random.SeedSequence(position).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
