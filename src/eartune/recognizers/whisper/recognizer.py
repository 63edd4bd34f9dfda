"""Whisper as a recogniser: encoding at each window, the loss, and decoding."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

import torch
from torch import Tensor
from torch.nn import functional

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.audio.pauses import find_pauses
from eartune.corpora import ModelLimits
from eartune.devices import HALF_TYPES, upload
from eartune.errors import EartuneError
from eartune.recognizers.base import BaseRecognizer
from eartune.recognizers.cross_entropy import cross_entropy
from eartune.recognizers.families import FAMILIES
from eartune.recognizers.model_files import ModelFiles
from eartune.recognizers.protocol import (
    FeatureAugmentation,
    Label,
    Segment,
    Taught,
    TokenLoss,
    Transcript,
    Waveform,
    Word,
    WordedSegment,
)
from eartune.recognizers.whisper.decoding import (
    decode_greedily,
    decode_long_form,
    decode_with_beams,
)
from eartune.recognizers.whisper.loading import load_whisper, stored_prompt
from eartune.recognizers.whisper.model import (
    SAMPLES_PER_POSITION,
    WhisperPasses,
    WindowLengths,
    cast_norm_outputs_once,
    install_attention,
    log_mel,
    run_decoder,
    run_encoder,
)
from eartune.recognizers.whisper.padding import PROBE_SHARE, Padding, PaddingStore, probe
from eartune.recognizers.whisper.segments import SegmentCutter
from eartune.recognizers.whisper.tokens import WhisperTokens
from eartune.recognizers.whisper.words import TokenEvidence, place_words, weigh_tokens

WINDOWS = ("cached", "fitted", "full")
TASKS = ("transcribe", "translate")
LEADING_SPACES = ("auto", "always")
FITTED_TAIL_SECONDS = 0.5
WINDOWS_PER_PASSAGE = 10
# The cached window's padding is recorded again this often, and once early, when it moves fastest.
PADDING_STEPS, EARLY_PADDING_STEP = 20, 10
# More audio at once takes memory and saves no time.
CPU_DECODING_GROUP_SAMPLES = 60 * SAMPLE_RATE_HZ


@dataclass(frozen=True)
class WindowGroup:
    """Clips that the encoder took in one pass, padded to at least the longest of their windows."""

    rows: list[int]
    encoder_states: Tensor
    audio_mask: Tensor | None  # None if no window is padded
    positions: list[int]  # of each clip's own window
    prompts: list[list[int]]
    clip_seconds: list[float]
    store: PaddingStore | None = None  # at the cached window
    padding: Padding | None = None


class WhisperRecognizer(BaseRecognizer[list[WindowGroup]]):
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
    """

    family = FAMILIES["whisper_tiny"]
    projections: Sequence[str] = ("q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2")
    stored_options = ("task",)
    prefers_sentence_case = True
    learns_timestamps = True
    takes_language = True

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
    ) -> None:
        for key, value, choices in (
            ("window", window, WINDOWS),
            ("task", task or TASKS[0], TASKS),
            ("leading_space", leading_space, LEADING_SPACES),
        ):
            if value not in choices:
                raise EartuneError(f"model.{key}={value} is not one of {', '.join(choices)}.")
        self._asked_task, self._leading_space = task, leading_space
        super().__init__(name, revision, bucket_seconds, gradient_checkpointing)
        install_attention(self.model)
        cast_norm_outputs_once(self.model)
        self.passes = WhisperPasses(self.model)
        self.window = window
        self.padding_store: PaddingStore | None = None  # recorded when first needed
        if tail_seconds is None:
            tail_seconds = FITTED_TAIL_SECONDS if window == "fitted" else 0.0
        full_samples = self._extractor.n_samples
        shortest = round(PROBE_SHARE * full_samples) if window == "cached" else 1
        self.lengths = WindowLengths(tail_seconds, bucket_seconds, full_samples, shortest)
        self.passage_seconds = WINDOWS_PER_PASSAGE * self.limits.max_seconds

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
                f"model.name={self.name} has words in its tokenizer that its weights lack. Call "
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
        starts = torch.full((len(waveforms), 1), self.tokens.start, device=self.model.device)
        with self.precision():
            features = self._features(waveforms, self.lengths.max_samples)
            states = run_encoder(self.model.model.encoder, features)
            logits = self.model.proj_out(
                run_decoder(self.model.model.decoder, starts, states)[:, 0]
            )
        chances = logits[:, list(token_ids)].float().softmax(dim=-1).tolist()
        return [dict(zip(codes, row, strict=True)) for row in chances]

    @torch.no_grad()
    def record_padding(self) -> PaddingStore:
        """Run the probe through the full window, with the present weights and no dropout."""
        recording: list[tuple[Tensor, Tensor]] = []
        training = [module for module in self.model.modules() if module.training]
        self.model.eval()
        features = self._features([probe()[: self.lengths.min_samples]], self.lengths.max_samples)
        start = torch.full((1, 1), self.tokens.start, device=self.model.device)
        with self.precision():
            states = run_encoder(self.model.model.encoder, features, recording=recording)
            run_decoder(self.model.model.decoder, start, states, recording=recording)
        for module in training:
            module.training = True
        keys, values = (torch.stack(tensors) for tensors in zip(*recording, strict=True))
        return PaddingStore.of(keys, values, self.lengths.min_samples // SAMPLES_PER_POSITION)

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
    ) -> list[WindowGroup]:
        store = None
        if self.window == "cached" and not full_window:
            store = (self.padding_store or self.record_padding()).to(self.model.device)
            self.padding_store = store
        windows = list(self._group_rows(waveforms, self.window != "full" and not full_window))
        # Padding costs a CPU its arithmetic, while a GPU pays more for each further pass.
        one_by_one = self.model.device.type == "cpu" or not windows
        passes = [[window] for window in windows] if one_by_one else [windows]
        return [self._encode_together(p, waveforms, languages, augment, store) for p in passes]

    def encode_at_full_window(
        self, waveforms: Sequence[Waveform], languages: Sequence[str]
    ) -> list[WindowGroup]:
        return self.encode(waveforms, languages, full_window=True)

    def loss(
        self,
        encoded: list[WindowGroup],
        labels: Sequence[Label | None],
        label_smoothing: float = 0.0,
    ) -> TokenLoss:
        targets, supervised_states = list(map(self._targets, labels)), {}
        for group in encoded:
            prompts = [
                self.tokens.timed(prompt) if isinstance(labels[row], tuple) else prompt
                for row, prompt in zip(group.rows, group.prompts, strict=True)
            ]
            rows = [p + targets[row][:-1] for row, p in zip(group.rows, prompts, strict=True)]
            width = max(map(len, rows))
            # Attention is causal, so what pads a row can't reach its supervised positions.
            padded = [row + [self.tokens.end] * (width - len(row)) for row in rows]
            inputs = upload(torch.tensor(padded), self.model.device)
            with self.precision():
                states = self.passes.decode(
                    inputs, group.encoder_states, group.audio_mask, group.padding
                )
            for row, row_states, prompt in zip(group.rows, states, prompts, strict=True):
                first = len(prompt) - 1
                supervised_states[row] = row_states[first : first + len(targets[row])]
        with self.precision():
            head = self.model.proj_out
            return cross_entropy(head, supervised_states, targets, labels, label_smoothing)

    @torch.no_grad()
    def transcribe(self, encoded: list[WindowGroup]) -> list[Transcript]:
        by_row = {
            row: (
                g.encoder_states[slot, : g.positions[slot]],
                g.prompts[slot],
                g.clip_seconds[slot],
            )
            for g in encoded
            for slot, row in enumerate(g.rows)
        }
        if not by_row:
            return []
        states, prompts, seconds = zip(*(by_row[row] for row in sorted(by_row)), strict=True)
        given = self.model, self.tokens, states, prompts, seconds
        # With even the norms in a half type, autocast would only add casts around each of them.
        is_all_half = self.model.model.decoder.layer_norm.weight.dtype in HALF_TYPES.values()
        device_type = self.model.device.type
        with torch.autocast(device_type, enabled=False) if is_all_half else self.precision():
            if self.beams > 1:
                return decode_with_beams(*given, self.beams, encoded[0].store)
            return decode_greedily(*given, encoded[0].store)

    def find_segments(self, passage: Waveform, language: str) -> list[Segment]:
        return self._find_segments(passage, language, with_words=False)

    def find_worded_segments(self, passage: Waveform, language: str) -> list[WordedSegment]:
        return cast(list[WordedSegment], self._find_segments(passage, language, with_words=True))

    @torch.no_grad()
    def hear_words(self, clips: Sequence[Waveform], language: str) -> list[list[Word]]:
        groups = self.encode(clips, [language] * len(clips))
        transcripts, words = self.transcribe(groups), [list[Word]() for _ in clips]
        for group in groups:
            for slot, row in enumerate(group.rows):
                prompt, positions = group.prompts[slot], group.positions[slot]
                token_ids = self.tokens.spoken(transcripts[row].text)
                fits = 0 < len(token_ids) <= self.limits.max_tokens - len(prompt)
                if transcripts[row].runaway or not fits:
                    continue
                states = group.encoder_states[slot : slot + 1, :positions]
                padding = group.store and group.store.after([positions])
                with self.precision():
                    evidence = weigh_tokens(self.model, prompt, token_ids, states, padding=padding)
                span, pauses = (0.0, group.clip_seconds[slot]), find_pauses(clips[row])
                words[row] = place_words(self.tokens, token_ids, evidence, span, 0.0, pauses)
        return words

    def favour(self, terms: Sequence[str]) -> None:
        self.tokens.favour(terms)

    @torch.no_grad()
    def _find_segments(self, passage: Waveform, language: str, with_words: bool) -> list[Segment]:
        with self.precision():
            if self.tokens.added_words:  # transformers would take them for timestamps
                segments = super().find_segments(passage, language)
            else:
                features = self._features([passage], max(len(passage), self.lengths.max_samples))
                segments = decode_long_form(self.model, self.tokens, features, language, self.beams)
            weigh = partial(self._weigh_tokens, language=language)
            cutter = SegmentCutter(self.tokens, self.limits, language, weigh, with_words)
            return cutter.cut_passage(segments, passage)

    def _weigh_tokens(self, audio: Waveform, token_ids: list[int], language: str) -> TokenEvidence:
        (group,) = self.encode([audio[: self.lengths.max_samples]], [language], full_window=True)
        return weigh_tokens(self.model, group.prompts[0], token_ids, group.encoder_states)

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

    def _group_rows(
        self, waveforms: Sequence[Waveform], fitted: bool
    ) -> Iterator[tuple[int, list[int]]]:
        """A window in samples, and the rows that the encoder takes together at it."""
        rows_by_window = defaultdict(list)
        for row, waveform in enumerate(waveforms):
            samples = self.lengths.samples(len(waveform)) if fitted else self.lengths.max_samples
            rows_by_window[samples].append(row)
        decodes_on_cpu = self.model.device.type == "cpu" and not torch.is_grad_enabled()
        for samples, rows in rows_by_window.items():
            size = max(CPU_DECODING_GROUP_SAMPLES // samples, 1) if decodes_on_cpu else len(rows)
            for start in range(0, len(rows), size):
                yield samples, rows[start : start + size]

    def _encode_together(
        self,
        windows: Sequence[tuple[int, list[int]]],
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        augment: FeatureAugmentation | None,
        store: PaddingStore | None,
    ) -> WindowGroup:
        """One pass over the rows of these windows, in which each clip sees only its own window."""
        rows = [row for _, own in windows for row in own]
        positions = [samples // SAMPLES_PER_POSITION for samples, own in windows for _ in own]
        # A position more, so that the convolutions meet silence there as at the full window.
        margin = SAMPLES_PER_POSITION if store else 0
        features = []
        for samples, own in windows:
            clips = [waveforms[row] for row in own]
            mel = self._features(clips, min(samples + margin, self.lengths.max_samples))
            audio_frames = [len(clip) // self._extractor.hop_length for clip in clips]
            features.append(augment(mel, audio_frames, own) if augment else mel)
        frames = max(each.shape[-1] for each in features)
        # Zeros are what the first convolution finds past the end of a lone window, too.
        padded = torch.cat(
            [functional.pad(each, (0, frames - each.shape[-1])) for each in features]
        )
        with self.precision():
            states, mask, padding = self.passes.encode(padded, positions, store)
        prompts = [self.tokens.prompt(languages[row]) for row in rows]
        seconds = [len(waveforms[row]) / SAMPLE_RATE_HZ for row in rows]
        return WindowGroup(rows, states, mask, positions, prompts, seconds, store, padding)

    def _features(self, clips: Sequence[Waveform], window_samples: int) -> Tensor:
        return log_mel(clips, window_samples, self._extractor, self.model.device)

    def _targets(self, label: Label | None) -> list[int]:
        if label is None or self.tokens.count(label) > self.limits.max_tokens:
            return []
        return self.tokens.targets(label)
