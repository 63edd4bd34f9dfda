"""Moonshine: an encoder-decoder that reads raw samples of any length, and has no timestamps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoProcessor, LogitsProcessorList, MoonshineForConditionalGeneration

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.devices import upload
from eartune.errors import EartuneError
from eartune.recognizers.base import BaseRecognizer, cap_characters
from eartune.recognizers.cross_entropy import cross_entropy
from eartune.recognizers.families import FAMILIES
from eartune.recognizers.model_files import ModelFiles
from eartune.recognizers.preference import TokenBias
from eartune.recognizers.pretrained import load_pretrained
from eartune.recognizers.protocol import FeatureAugmentation, Label, TokenLoss, Transcript, Waveform

MIN_SAMPLES = SAMPLE_RATE_HZ // 10  # the convolutions fail on much less


@dataclass(frozen=True)
class EncodedClip:
    output: Any  # the encoder's, for a batch of this one clip
    seconds: float


class MoonshineRecognizer(BaseRecognizer[list[EncodedClip]]):
    """The base class has the arguments."""

    family = FAMILIES["moonshine"]
    projections = ("q_proj", "k_proj", "v_proj", "o_proj", "fc1", "fc2")
    prefers_sentence_case = True
    takes_preference = True

    def load(self, files: ModelFiles) -> tuple[Any, Any]:
        model, _ = load_pretrained(MoonshineForConditionalGeneration, files)
        return model, AutoProcessor.from_pretrained(files.folder, trust_remote_code=False)

    def meet_labels(self, texts: Iterable[str]) -> None:
        unknown = self.processor.tokenizer.convert_tokens_to_ids("<unk>")
        for character in sorted({character for text in texts for character in text}):
            if unknown in self._token_ids(character):
                raise EartuneError(
                    f"{self.name} has no token for {character!r}, which is in a transcript. Take "
                    "it out, or use Whisper or a CTC model."
                )

    def encode(
        self,
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        *,
        augment: FeatureAugmentation | None = None,
    ) -> list[EncodedClip]:
        """Clip by clip, since the encoder's group norm would see any padding."""
        encoder, encoded = self.model.model.encoder, list[EncodedClip]()

        def mask(_layer: Any, _inputs: Any, features: Tensor) -> Tensor:
            return augment(features, [features.shape[-1]], [len(encoded)]) if augment else features

        with encoder.conv3.register_forward_hook(mask), self.precision():
            for clip in waveforms:
                output = encoder(self._samples(clip))
                encoded.append(EncodedClip(output, len(clip) / SAMPLE_RATE_HZ))
        return encoded

    def loss(
        self,
        encoded: list[EncodedClip],
        labels: Sequence[Label | None],
        label_smoothing: float = 0.0,
    ) -> TokenLoss:
        device, start = self.model.device, self.model.config.decoder_start_token_id
        targets = list(map(self._targets, labels))
        inputs = [torch.tensor([start, *target[:-1]]) for target in targets]
        audio = [clip.output.last_hidden_state[0] for clip in encoded]
        is_audio = [torch.ones(len(states), dtype=torch.long) for states in audio]
        with self.precision():
            # Attention is causal, so what pads a row can't reach its supervised positions.
            states = self.model.model.decoder(
                input_ids=upload(pad_sequence(inputs, batch_first=True), device),
                encoder_hidden_states=pad_sequence(audio, batch_first=True),
                encoder_attention_mask=upload(pad_sequence(is_audio, batch_first=True), device),
                use_cache=False,
            ).last_hidden_state
            starts = {row: row * states.shape[1] for row in range(len(targets))}
            head, rows = self.model.proj_out, states.flatten(0, 1)
            return cross_entropy(head, rows, starts, targets, labels, label_smoothing)

    @torch.no_grad()
    def transcribe(self, encoded: list[EncodedClip]) -> list[Transcript]:
        with self.precision():
            return list(map(self._decode, encoded))

    def pipeline_options(self, language: str) -> dict[str, Any]:
        return {"generate_kwargs": {"num_beams": 1, "max_new_tokens": self.limits.max_tokens - 1}}

    def _decode(self, clip: EncodedClip) -> Transcript:
        def is_over_cap(rows: Tensor, *_: Any) -> Tensor:
            lengths = [len(self._text(row)) for row in rows.tolist()]
            return rows.new_tensor(lengths) > cap_characters(clip.seconds)

        end = self.model.config.eos_token_id
        biases = [TokenBias(self.preference, self._text, end)] if self.preference else []
        (token_ids,) = self.model.generate(
            encoder_outputs=type(clip.output)(**clip.output),  # a copy, since beams widen it
            num_beams=self.beams,
            max_length=self.limits.max_tokens,
            stopping_criteria=[is_over_cap],
            logits_processor=LogitsProcessorList(biases),
        ).tolist()
        return Transcript(self._text(token_ids), runaway=end not in token_ids)

    def _samples(self, clip: Waveform) -> Tensor:
        audio = np.pad(clip, (0, max(MIN_SAMPLES - len(clip), 0)))
        made = self.processor.feature_extractor(
            audio, sampling_rate=SAMPLE_RATE_HZ, return_tensors="pt"
        )
        return upload(made.input_values, self.model.device)

    def _targets(self, label: Label | None) -> list[int]:
        if not isinstance(label, str) or self.limits.count_tokens(label) > self.limits.max_tokens:
            return []
        return [*self._token_ids(label), self.model.config.eos_token_id]

    def _token_ids(self, text: str) -> list[int]:
        """Text that looks like a control token, such as `</s>`, stays text."""
        encode = self.processor.tokenizer.encode
        return list(encode(text.strip(), add_special_tokens=False, split_special_tokens=True))

    def _text(self, token_ids: Sequence[int]) -> str:
        return str(self.processor.tokenizer.decode(token_ids, skip_special_tokens=True)).strip()
