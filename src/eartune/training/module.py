"""The LightningModule: one for every recogniser and adapter."""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from eartune.adapters.half_precision import hold_frozen_in, widen_trainable
from eartune.adapters.methods import AdapterMethod, set_adapter_dropout
from eartune.adapters.storage import load_trainable_weights, trainable_weights
from eartune.batching.augmentation import SpecAugment
from eartune.batching.loading import AudioBatch
from eartune.corpora import Problem
from eartune.devices import LargeBatchWatch
from eartune.errors import EartuneError
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.protocol import TokenLoss
from eartune.scoring import Normalizer
from eartune.scoring.metrics import Direction, Metric
from eartune.training.averaging import MovingAverage
from eartune.training.evaluation import (
    Evaluation,
    ScoringWeights,
    evaluate_batch,
    gather_from_ranks,
    is_mostly_blank,
)
from eartune.training.randomness import seed_generators
from eartune.training.replay import Replay
from eartune.training.schedulers import make_scheduler

# A step's true token count is known only after its last micro-batch, on all ranks. Until then the
# loss is divided by this, which keeps half-precision gradients in range.
NOMINAL_TOKENS = 128


class SpeechModule(LightningModule):
    """Takes the training steps and the validations. To change the loss, override `compute_loss`.

    `lr_scale`, `adapter_dropout`, `label_smoothing` and `spec_augment` can be changed mid-run.

    Args:
        recognizer: The speech model.
        adapter: Makes part of it trainable.
        optimizer: Makes the optimiser from the trainable parameters.
        scheduler: Makes the learning-rate schedule from the optimiser.
        normalizer: What texts go through before they are scored.
        monitor: The logged figure that a plateau scheduler follows.
        monitored_set: The validation set that is logged as `val/`; by default, the first.
        label_smoothing: The share of each label's probability that is spread over the rest.
        spec_augment: Scales the width of SpecAugment's masks; 0 is off.
        seed: With the epoch and the batch, decides everything random.
        bf16_steps: Whether a CPU takes its steps in bfloat16. Validations stay in float32.
        metrics: The user's own, computed at each validation.
        averaging: Keeps the weights that are validated and saved. With None, those are the latest.
        replay: Holds the model to its base on general speech.
    """

    def __init__(
        self,
        recognizer: BaseRecognizer[Any],
        adapter: AdapterMethod,
        optimizer: Callable[..., Optimizer],
        scheduler: Callable[..., LRScheduler],
        normalizer: Normalizer,
        monitor: str = "val/wer",
        monitored_set: str | None = None,
        label_smoothing: float = 0.0,
        spec_augment: float = 1.0,
        seed: int = 0,
        bf16_steps: bool = False,
        metrics: Sequence[Metric] = (),
        averaging: MovingAverage | None = None,
        replay: Replay | None = None,
    ) -> None:
        super().__init__()
        seed_generators(seed)
        self.recognizer = recognizer
        self.adapter = adapter
        self.model = adapter.attach(recognizer)
        self.normalizer = normalizer
        self.metrics = metrics
        self.averaging = averaging
        self.replay = replay
        self.monitor = monitor
        self.monitored_set = monitored_set
        self.label_smoothing = label_smoothing
        self.spec_augment = spec_augment
        self.lr_scale = 1.0
        self.seed = seed
        self.bf16_steps = bf16_steps
        self.last_validations: dict[str, Evaluation] = {}  # of each set, by its name
        self.problems: dict[Problem, None] = {}  # unreadable clips, in the order they were met
        self.batch_losses: list[float] = []  # this rank's means, if the last batch ended a step
        self._base_rates: dict[str, tuple[str, float]] = {}
        self._make_optimizer = optimizer
        self._make_scheduler = scheduler
        self._adapter_dropout: float = getattr(adapter, "dropout", 0.0)
        self._large_batches = LargeBatchWatch()
        self._step_sums: list[Tensor] = []  # per micro-batch: loss, tokens, correct, replay loss
        self._batch_tokens = NOMINAL_TOKENS
        self._gradient_norm: float | None = None  # of this step, once it has been taken
        self._validations: dict[str, Evaluation] = {}
        self._validated_weights: ScoringWeights | None = None
        self._stored_average: dict[str, Tensor] = {}  # from a checkpoint, until the model has moved

    @property
    def last_validation(self) -> Evaluation:
        """That of the monitored set."""
        name = self.monitored_set or next(iter(self.last_validations), "")
        return self.last_validations.get(name, Evaluation())

    @property
    def adapter_dropout(self) -> float:
        return self._adapter_dropout

    @adapter_dropout.setter
    def adapter_dropout(self, probability: float) -> None:
        set_adapter_dropout(self.model, probability)
        self._adapter_dropout = probability

    @property
    def half_type(self) -> torch.dtype | None:
        """The type that mixed precision computes in, if the recogniser takes weights of it."""
        return self.recognizer.half_type_under(self.trainer.precision)

    @property
    def trains_whole_model(self) -> bool:
        return self.model is self.recognizer.model

    def direction_of(self, logged_name: str) -> Direction:
        """Whether a logged figure, such as `val/wer`, is better lower or higher."""
        rising = ["token_accuracy", *(m.name for m in self.metrics if m.direction == "max")]
        return "max" if logged_name.rpartition("/")[2] in rising else "min"

    def log_rise_over(self, set_name: str, rate: str, base_value: float) -> None:
        """From now on, log as `forgetting` how far a validation set's rate is above this value."""
        self._base_rates[set_name] = rate, base_value

    def averaged(self) -> AbstractContextManager[None]:
        """A context in which the model has the weights that are validated and saved."""
        return self.averaging.swapped_into(self) if self.averaging else nullcontext()

    def scoring_weights(self) -> ScoringWeights:
        return ScoringWeights(self.recognizer, self.model, self.half_type)

    def setup(self, stage: str) -> None:
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, WeightAveraging | StochasticWeightAveraging):
                raise EartuneError(
                    f"With Lightning's {type(callback).__name__}, the adapter that is saved would "
                    "not be the one that was validated. Remove it, and use averaging=ema."
                )
        # Before the model moves. A whole model is saved with its frozen weights, so they stay.
        on_cpu = self.trainer.strategy.root_device.type == "cpu"
        if self.half_type and not (self.trains_whole_model or on_cpu):
            hold_frozen_in(self.model, self.half_type)

    def on_train_epoch_start(self) -> None:
        if self.half_type:
            widen_trainable(self.model)

    def on_fit_start(self) -> None:
        self.train()  # pretrained models load in eval mode, and Lightning leaves them so
        if self.averaging:
            self.averaging.restore(self._stored_average, self.device)
        self._stored_average = {}

    def on_train_batch_start(self, batch: AudioBatch, batch_idx: int) -> None:
        self.problems.update(dict.fromkeys(batch.problems))
        self.batch_losses = []
        # Dropout and masks then depend on the position alone: not on validations or resumes.
        seed_generators(self.seed, self.current_epoch, batch_idx, self.global_rank)
        if self.device.type == "cpu":
            self._large_batches.expect(batch.audio_seconds)

    def compute_loss(self, batch: AudioBatch) -> TokenLoss:
        """The batch's loss, summed over its tokens.

        Its `total` is what is logged and descended, once divided by all the tokens of the step.
        """
        clips = [*batch.clips, *batch.replayed]
        # The base model heard the replayed clips without masks.
        masks = SpecAugment(self.spec_augment, spared_rows=range(len(batch.clips), len(clips)))
        encoded = self.recognizer.encode(
            [clip.waveform for clip in clips],
            [clip.language for clip in clips],
            augment=masks if self.spec_augment else None,
        )
        labels = [clip.label if len(clip.waveform) else None for clip in clips]
        return self.recognizer.loss(encoded, labels, self.label_smoothing)

    def training_step(self, batch: AudioBatch, batch_idx: int) -> dict[str, Any]:
        if self.replay:
            position = self.seed, self.current_epoch, batch_idx, self.global_rank
            batch = replace(batch, replayed=self.replay.draw(len(batch.plan.clips), *position))
        with self._step_precision():
            loss = self.compute_loss(batch)
        if not isinstance(loss, TokenLoss):
            raise EartuneError(
                f"{type(self).__name__}.compute_loss returned a {type(loss).__name__}. Return a "
                "TokenLoss, such as dataclasses.replace(loss, total=loss.total + your_term)."
            )
        total, self._batch_tokens = loss.total.detach(), max(loss.tokens, 1)
        replay_loss = self._replay_loss(batch, loss)
        counts = torch.full_like(total, loss.tokens), loss.correct_tokens
        self._step_sums.append(torch.stack([total, *counts, replay_loss.detach()]))
        return {
            "loss": (loss.total + replay_loss) / self._batch_tokens,
            "mean_loss": total / self._batch_tokens,
        }

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        """Weigh each micro-batch's mean loss by its tokens."""
        super().backward(loss * (self._batch_tokens / NOMINAL_TOKENS), *args, **kwargs)

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Turn the gradient into that of the mean over all the step's tokens, before clipping."""
        gradients = _gradients_of(optimizer)
        batches, self._step_sums = self._step_sums, []
        norm = torch.stack(torch._foreach_norm(gradients)).norm() if gradients else torch.zeros(())
        metrics = {}
        if batches:
            own = torch.stack(batches)
            of_all_ranks = self.trainer.strategy.reduce(own.sum(0), reduce_op="sum")
            own_losses = own[:, 0] / own[:, 1].clamp(min=1)
            # The one time that a step waits for its device.
            figures = torch.cat([norm.reshape(1), of_all_ranks, own_losses]).tolist()
            gradient_norm, total, tokens, correct_tokens, replay_total, *losses = figures
            self.batch_losses, tokens = losses, max(tokens, 1)
            shares = self.trainer.accumulate_grad_batches * self.trainer.world_size
            torch._foreach_mul_(gradients, NOMINAL_TOKENS * shares / tokens)
            gradient_norm *= NOMINAL_TOKENS * shares / tokens
            metrics = {
                "train/loss": total / tokens,
                "train/token_accuracy": correct_tokens / tokens,
            }
            if self.replay and self.replay.clips:
                metrics["train/replay_loss"] = replay_total / tokens
        else:  # a subclass's own training_step has returned the loss that it wants
            gradient_norm = float(norm)
        loss, self._gradient_norm = metrics.get("train/loss", 0.0), gradient_norm
        # A loss scaler expects overflowing gradients now and then, and skips those steps.
        has_scaler = getattr(self.trainer.precision_plugin, "scaler", None) is not None
        if not math.isfinite(loss) or not (has_scaler or math.isfinite(gradient_norm)):
            is_own = type(self).compute_loss is not SpeechModule.compute_loss
            advice = "Check your compute_loss, lower" if is_own else "Lower"
            raise EartuneError(
                f"The loss or its gradient is not finite at step {self.global_step + 1} (loss "
                f"{loss}). {advice} optimizer.lr, or set trainer.precision=32-true."
            )
        metrics |= {
            "train/gradient_norm": gradient_norm,
            "train/lr": optimizer.param_groups[0]["lr"],
        }
        self._log_exactly(metrics, self.global_step + 1)

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Clip by the norm that was logged. Lightning's own way also refuses a fused optimiser."""
        norm, self._gradient_norm = self._gradient_norm, None
        if not gradient_clip_val:
            return
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        if gradient_clip_algorithm == "value":
            torch.nn.utils.clip_grad_value_(weights, gradient_clip_val)
        elif norm is None:  # a subclass has replaced `on_before_optimizer_step`
            torch.nn.utils.clip_grad_norm_(weights, gradient_clip_val)
        elif norm > gradient_clip_val:
            torch._foreach_mul_(_gradients_of(optimizer), gradient_clip_val / norm)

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
        step = self.global_step + 1  # Lightning counts it only after this hook
        if self.averaging:
            self.averaging.update(self, step)
        self.recognizer.after_step(step)

    def on_validation_epoch_start(self) -> None:
        self._validations = defaultdict(Evaluation)
        with self.averaged():
            self._validated_weights = self.scoring_weights()

    def validation_step(self, batch: AudioBatch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.problems.update(dict.fromkeys(batch.problems))
        # Batch by batch, since a signal may have the model's own weights saved between two.
        assert self._validated_weights
        with self._validated_weights.in_use():
            evaluation = evaluate_batch(self.recognizer, batch, self.normalizer, with_loss=True)
        self._validations[batch.corpus_name].add(evaluation)

    def on_validation_epoch_end(self) -> None:
        self._validated_weights = None
        self.share_problems()
        monitored_set = self.monitored_set or next(iter(self._validations))
        logged = {}
        for name, part in self._validations.items():
            evaluation = self.last_validations[name] = part.over_all_ranks()
            prefixes = [f"val/{name}"] if len(self._validations) > 1 else []
            if name == monitored_set:
                prefixes.append("val")
            metrics = evaluation.to_log(self.normalizer, self.metrics)
            if self.recognizer.new_modules:
                metrics["blank"] = is_mostly_blank(evaluation.predictions)
            if name in self._base_rates:
                rate, base_value = self._base_rates[name]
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
            if self.direction_of(self.monitor) == "max":
                scheduler.mode, scheduler.best = "max", -math.inf
            # Stepped above, once per validation; Lightning's timing could feed it a stale rate.
            timing = {"interval": "epoch", "frequency": sys.maxsize, "monitor": self.monitor}
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **timing}}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = trainable_weights(self)
        if self.averaging:
            checkpoint["average"] = {name: w.cpu() for name, w in self.averaging.weights.items()}
        self.recognizer.save_derived(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        load_trainable_weights(self, checkpoint["state_dict"])
        self._stored_average = checkpoint.get("average", {})
        self.recognizer.load_derived(checkpoint)
        checkpoint["state_dict"] = self.state_dict()  # whole, for Lightning's strict load

    def _step_precision(self) -> AbstractContextManager[Any]:
        return torch.autocast("cpu", torch.bfloat16) if self.bf16_steps else nullcontext()

    def _replay_loss(self, batch: AudioBatch, loss: TokenLoss) -> Tensor:
        """Scaled like `loss.total`, so that it counts the same in any script and batch size."""
        if not (self.replay and batch.replayed):
            return torch.zeros_like(loss.total)
        logits = loss.guided_logits
        if not logits:  # a compute_loss of the user's has left them out
            with self._step_precision():
                logits = SpeechModule.compute_loss(self, replace(batch, clips=[])).guided_logits
        return self.replay.loss(batch.replayed, logits) * (loss.tokens / len(batch.plan.clips))

    def _log_exactly(self, metrics: Mapping[str, float], step: int) -> None:
        """In float64, and under the number of steps done, which Lightning gives as one less."""
        for name, value in {**metrics, "step": step}.items():
            # On the CPU, or each callback that reads one would wait for the GPU.
            self.log(name, torch.tensor(value, dtype=torch.float64), batch_size=1)


def _gradients_of(optimizer: Optimizer) -> list[Tensor]:
    gradients = (weight.grad for group in optimizer.param_groups for weight in group["params"])
    return [gradient for gradient in gradients if gradient is not None]
