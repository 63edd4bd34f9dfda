"""Whisper as a recogniser: encoding at each window, the loss, and decoding."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.audio.pauses import find_pauses
from eartune.corpora import ModelLimits
from eartune.devices import HALF_TYPES, upload
from eartune.errors import EartuneError
from eartune.recognizers.base import BaseRecognizer
from eartune.recognizers.cross_entropy import cross_entropy
from eartune.recognizers.families import FAMILIES
from eartune.recognizers.model_files import ModelFiles
from eartune.recognizers.preference import TokenBias
from eartune.recognizers.protocol import (
    FeatureAugmentation,
    Label,
    Taught,
    TokenLoss,
    Transcript,
    Waveform,
)
from eartune.recognizers.whisper.decoding import (
    decode_greedily,
    decode_with_beams,
)
from eartune.recognizers.whisper.features import SAMPLES_PER_POSITION, WindowLengths
from eartune.recognizers.whisper.gap import least_end_positions
from eartune.recognizers.whisper.lean import end_to_end
from eartune.recognizers.whisper.loading import load_whisper, stored_prompt
from eartune.recognizers.whisper.padding import PROBE_SHARE, PaddingStore, as_one_group
from eartune.recognizers.whisper.passes import WhisperPasses
from eartune.recognizers.whisper.tokens import WhisperTokens
from eartune.recognizers.whisper.windows import WindowEncoder, WindowGroup, evaluating
from eartune.recognizers.whisper.words import place_words, weigh_tokens

log = logging.getLogger(__name__)

WINDOWS = ("cached", "fitted", "full")
TASKS = ("transcribe", "translate")
LEADING_SPACES = ("auto", "always")
FITTED_TAIL_SECONDS = 0.5
# The cached window's padding is recorded again this often, and once early, when it moves fastest.
PADDING_STEPS, EARLY_PADDING_STEP = 20, 10


@dataclass(frozen=True)
class EncodedBatch:
    groups: list[WindowGroup]
    prompts: list[list[int]]  # by the clips' places in the batch
    clip_seconds: list[float]


class WhisperRecognizer(BaseRecognizer[EncodedBatch]):
    """Whisper, trained and validated at a window that may be as short as each clip.

    Args:
        name: A hub name or a folder.
        revision: The hub's branch, tag or commit.
        window: `cached` or `full`: see docs/training.md. Runs stored by earlier releases may have
            `fitted`, which is the clip and a tail of silence.
        tail_seconds: Silence encoded after each clip. None is 0.5 at the fitted window, else 0.
        bucket_seconds: A window's length is rounded up to a multiple of this.
        gradient_checkpointing: Whether to compute activations again rather than keep them.
        task: `transcribe`, or `translate` for labels that are English translations of the speech.
            None is the checkpoint's own.
        leading_space: `auto` begins a label with a space unless that is a token of its own, which
            stock decoding bans there. `always` begins every label with one.
        end_positions: How many of the full window's last positions the cached one encodes with each
            clip, at 50 a second. `auto` is as few as keep the model close to its full window.
    """

    family = FAMILIES["whisper_tiny"]
    projections: Sequence[str] = ("q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2")
    stored_options = ("task",)
    prefers_sentence_case = True
    learns_timestamps = True
    takes_language = True
    takes_preference = True

    def __init__(
        self,
        name: str,
        revision: str | None = None,
        window: str = "cached",
        tail_seconds: float | None = None,
        bucket_seconds: float = 0.5,
        gradient_checkpointing: bool = False,
        task: str | None = None,
        leading_space: str = "auto",
        end_positions: int | str = "auto",
    ) -> None:
        for key, value, choices in (
            ("window", window, WINDOWS),
            ("task", task or TASKS[0], TASKS),
            ("leading_space", leading_space, LEADING_SPACES),
        ):
            if value not in choices:
                raise EartuneError(f"model.{key}={value} is not one of {', '.join(choices)}.")
        if end_positions != "auto" and not (type(end_positions) is int and end_positions >= 0):
            raise EartuneError(
                f"model.end_positions={end_positions} must be auto, or a whole number, 0 or more."
            )
        self._asked_task, self._leading_space = task, leading_space
        super().__init__(name, revision, bucket_seconds, gradient_checkpointing)
        self.passes = WhisperPasses(self.model)
        self.window = window
        self.end_positions = end_positions if isinstance(end_positions, int) else None
        self.padding_store: PaddingStore | None = None  # recorded when first needed
        if tail_seconds is None:
            tail_seconds = FITTED_TAIL_SECONDS if window == "fitted" else 0.0
        full_samples = self._extractor.n_samples
        shortest = round(PROBE_SHARE * full_samples) if window == "cached" else 1
        self.lengths = WindowLengths(tail_seconds, bucket_seconds, full_samples, shortest)
        self._windows = WindowEncoder(self.model, self._extractor, self.passes, self.lengths)

    @classmethod
    def open(
        cls, name: str, revision: str | None, window: str, language: str | None, **options: Any
    ) -> Self:
        return cls(name, revision, window, **options)

    def load(self, files: ModelFiles) -> tuple[Any, Any]:
        model, processor = load_whisper(files)
        self._extractor = processor.feature_extractor
        own_language, own_task = stored_prompt(model.generation_config)
        self.task = self._asked_task or own_task or TASKS[0]
        self.tokens = WhisperTokens(
            processor.tokenizer,
            model.generation_config,
            self.name,
            self.task,
            keeps_bare_space=self._leading_space == "always",
        )
        self.language = own_language if own_language in self.tokens.languages else None
        if max(self.tokens.added_words, default=0) >= model.config.vocab_size:
            raise EartuneError(
                f"The model {self.name} has words in its tokenizer that its weights lack. Call "
                "resize_token_embeddings(len(tokenizer)) on the model, and save it again."
            )
        return model, processor

    def read_limits(self, files: ModelFiles) -> ModelLimits:
        """With its own count of tokens, which takes labels with timestamps too."""
        max_seconds = self._extractor.n_samples / SAMPLE_RATE_HZ
        return ModelLimits(max_seconds, self.model.config.max_target_positions, self.tokens.count)

    def resolve_language(self, language: str) -> str:
        return self.tokens.resolve_language(language)

    def meet_labels(self, texts: Iterable[str]) -> None:
        self._taught_before = self.taught
        self.recall(self.tokens.taught_by(texts, self.taught))

    def recall(self, taught: Taught) -> None:
        self.taught = taught
        self.tokens.allow(taught)

    @torch.no_grad()
    def language_chances(self, waveforms: Sequence[Waveform]) -> list[dict[str, float]]:
        if not self.tokens.languages:
            return [{"en": 1.0} for _ in waveforms]
        codes, token_ids = zip(*self.tokens.languages.items(), strict=True)
        groups = self._encode(waveforms, full_window=True)
        states = torch.cat([group.encoder_states for group in groups])
        starts = torch.full((len(waveforms), 1), self.tokens.start, device=self.model.device)
        with self.precision():
            logits = self.model.proj_out(self.passes.token_decoder(states, None)(starts))
        chances = logits[:, list(token_ids)].float().softmax(dim=-1).tolist()
        return [dict(zip(codes, row, strict=True)) for row in chances]

    def choose_window(self, device: torch.device) -> None:
        if self.window != "cached" or self.end_positions is not None:
            return

        def use(end_positions: int) -> None:
            self.end_positions, self.padding_store = end_positions, None

        with (
            self.visiting(device),
            evaluating(self.model),
            torch.autocast(device.type, enabled=False),
        ):
            end_positions = least_end_positions(self, use, self.model.config.max_source_positions)
        use(end_positions)
        if end_positions:
            log.info(f"To stay close to its full window, {self.name} gets {end_positions=}.")

    def after_step(self, step: int) -> None:
        if step % PADDING_STEPS == 0 or step == EARLY_PADDING_STEP:
            self.padding_store = None  # so the next step records one

    def swap_derived(self, derived: PaddingStore | None) -> PaddingStore | None:
        previous, self.padding_store = self.padding_store, derived
        return previous

    def save_derived(self, checkpoint: dict[str, Any]) -> None:
        if self.padding_store:
            checkpoint["padding"] = vars(self.padding_store.to(torch.device("cpu")))

    def load_derived(self, checkpoint: Mapping[str, Any]) -> None:
        if stored := checkpoint.get("padding"):
            self.padding_store = PaddingStore(**stored)

    def encode(
        self,
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        *,
        full_window: bool = False,
        augment: FeatureAugmentation | None = None,
    ) -> EncodedBatch:
        groups = self._encode(waveforms, full_window, augment)
        seconds = [len(waveform) / SAMPLE_RATE_HZ for waveform in waveforms]
        return EncodedBatch(groups, list(map(self.tokens.prompt, languages)), seconds)

    def encode_at_full_window(
        self, waveforms: Sequence[Waveform], languages: Sequence[str]
    ) -> EncodedBatch:
        return self.encode(waveforms, languages, full_window=True)

    def loss(
        self, encoded: EncodedBatch, labels: Sequence[Label | None], label_smoothing: float = 0.0
    ) -> TokenLoss:
        groups, targets = encoded.groups, list(map(self._targets, labels))
        prompts = [
            self.tokens.timed(prompt) if isinstance(label, tuple) else prompt
            for prompt, label in zip(encoded.prompts, labels, strict=True)
        ]
        inputs = [self._padded([prompts[r] + targets[r][:-1] for r in g.rows]) for g in groups]
        with self.precision():
            audio = [g.encoder_states for g in groups], [g.padding for g in groups]
            states = self.passes.decode(inputs, *audio)
            starts, first_row = {}, 0
            for group, own in zip(groups, states, strict=True):
                for row in group.rows:
                    starts[row] = first_row + len(prompts[row]) - 1
                    first_row += own.shape[1]
            head, rows = self.model.proj_out, end_to_end(states)
            return cross_entropy(head, rows, starts, targets, labels, label_smoothing)

    @torch.no_grad()
    def transcribe(self, encoded: EncodedBatch) -> list[Transcript]:
        groups, model = encoded.groups, self.model
        rows = [row for group in groups for row in group.rows]
        if not rows:
            return []
        prompts = [encoded.prompts[row] for row in rows]
        seconds = [encoded.clip_seconds[row] for row in rows]
        preference, tokens = self.preference, self.tokens
        bias = TokenBias(preference, tokens.text_so_far, tokens.end) if preference else None
        # With even the norms in a half type, autocast would only add casts around each of them.
        is_all_half = model.model.decoder.layer_norm.weight.dtype in HALF_TYPES.values()
        with torch.autocast(model.device.type, enabled=False) if is_all_half else self.precision():
            if self.beams > 1:
                windows = [
                    group.of_clip(slot) for group in groups for slot in range(len(group.rows))
                ]
                heard = [
                    decode_with_beams(model, tokens, *clip, self.beams, bias)
                    for clip in zip(windows, prompts, seconds, strict=True)
                ]
            else:
                audio = [g.encoder_states for g in groups], [g.padding for g in groups]
                decoder = self.passes.token_decoder(*as_one_group(*audio, model.config))
                heard = decode_greedily(model, tokens, decoder, prompts, seconds, bias)
        by_row = dict(zip(rows, heard, strict=True))
        return [by_row[row] for row in range(len(rows))]

    @torch.no_grad()
    def transcribe_words(self, clips: Sequence[Waveform], language: str) -> list[Transcript]:
        encoded = self.encode(clips, [language] * len(clips))
        heard = self.transcribe(encoded)
        for group in encoded.groups:
            for slot, row in enumerate(group.rows):
                prompt = encoded.prompts[row]
                room = self.limits.max_tokens - len(prompt)
                if not (token_ids := self.tokens.spoken(heard[row].text)[:room]):
                    continue
                with self.precision():
                    evidence = weigh_tokens(self.model, prompt, token_ids, group, slot)
                seconds, pauses = encoded.clip_seconds[row], find_pauses(clips[row])
                words = place_words(self.tokens, token_ids, evidence, seconds, pauses)
                heard[row] = replace(heard[row], words=words)
        return heard

    def save_processor(self, folder: Path) -> None:
        self.processor.tokenizer.save_pretrained(folder)
        self._extractor.save_pretrained(folder)  # as a file of its own, which faster-whisper reads

    def prepare_export(self, language: str | None) -> None:
        if self.tokens.languages:
            settings = {"language": language, "task": self.task, "forced_decoder_ids": None}
            for name, value in settings.items():
                setattr(self.model.generation_config, name, value)
            self.model.config.forced_decoder_ids = None

    def pipeline_options(self, language: str) -> dict[str, Any]:
        max_new_tokens = self.limits.max_tokens - len(self.tokens.prompt(language))
        options: dict[str, Any] = {"num_beams": 1, "max_new_tokens": max_new_tokens}
        # A language that is built in is left unsaid, so that the export's check covers it.
        if self.tokens.languages and not getattr(self.model.generation_config, "language", None):
            options["language"] = language
        return {"generate_kwargs": options}

    def _encode(
        self,
        waveforms: Sequence[Waveform],
        full_window: bool,
        augment: FeatureAugmentation | None = None,
    ) -> list[WindowGroup]:
        is_full, store = full_window or self.window == "full", None
        if self.window == "cached" and not is_full:
            store = self._present_store()
            is_full = store is None
        with self.precision():
            return self._windows.encode(
                waveforms, full_window=is_full, store=store, augment=augment
            )

    def _present_store(self) -> PaddingStore | None:
        """None if the clips get so much of the window's end that nothing is left to store."""
        self.choose_window(self.model.device)
        end_positions = self.end_positions or 0
        if (
            end_positions * SAMPLES_PER_POSITION + self.lengths.min_samples
            >= self.lengths.max_samples
        ):
            return None
        with self.precision():
            store = self.padding_store or self._windows.record_padding(end_positions)
        self.padding_store = store.to(self.model.device)
        return self.padding_store

    def _padded(self, token_ids: Sequence[list[int]]) -> torch.Tensor:
        """Attention is causal, so what pads a row can't reach its supervised positions."""
        width = max(map(len, token_ids))
        padded = [row + [self.tokens.end] * (width - len(row)) for row in token_ids]
        return upload(torch.tensor(padded), self.model.device)

    def _targets(self, label: Label | None) -> list[int]:
        if label is None or self.tokens.count(label) > self.limits.max_tokens:
            return []
        return self.tokens.targets(label)
