"""What CTC models and transducers share: an encoder that gives a row for each frame of a clip."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoConfig

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.devices import upload
from eartune.recognizers.base import BaseRecognizer
from eartune.recognizers.model_files import ModelFiles
from eartune.recognizers.protocol import FeatureAugmentation, Waveform

MIN_SAMPLES = SAMPLE_RATE_HZ // 10  # the convolutions fail on much less
MAX_PASS_SECONDS = 120.0  # of padded audio, to bound the memory of decoding
LETTERS_SHOWN = 20


class FrameRecognizer(BaseRecognizer[list[Tensor]]):
    """A model whose checkpoint brings its feature extractor. A clip is encoded as its frames."""

    masks_padding = True  # if the model can't, clips are decoded one by one
    takes_preference = True
    trains_on_mps = False  # torch has neither the CTC loss nor doubles there

    @property
    def extractor(self) -> Any:
        return self.processor

    @property
    @abstractmethod
    def frame_seconds(self) -> float:
        """The time from one frame to the next."""

    @abstractmethod
    def count_frames(self, input_lengths: Tensor) -> Tensor:
        """How many frames the model gives for inputs of these lengths."""

    @abstractmethod
    def frames_of(self, features: Tensor, mask: Tensor) -> Tensor:
        """Run the model on a padded batch."""

    def encode(
        self,
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        *,
        augment: FeatureAugmentation | None = None,
    ) -> list[Tensor]:
        """Each clip's frames. Its features are made alone, and what pads them is masked."""
        encoded: list[Tensor] = []
        for rows in self._passes(waveforms):
            made = (self._features(waveforms[row], row, augment) for row in rows)
            features, masks = zip(*made, strict=True)
            mask = pad_sequence(list(masks), batch_first=True)
            inputs = (pad_sequence(list(features), batch_first=True).to(self.model.dtype), mask)
            with self.precision():
                padded = self.frames_of(*(upload(t, self.model.device) for t in inputs))
            frames = self.count_frames(mask.sum(dim=-1)).tolist()
            encoded += [clip[:own] for clip, own in zip(padded, frames, strict=True)]
        return encoded

    def _passes(self, waveforms: Sequence[Waveform]) -> Iterator[range]:
        """The rows that go through the model together. A step keeps every pass anyway."""
        longest_seconds = max([MIN_SAMPLES, *map(len, waveforms)]) / SAMPLE_RATE_HZ
        fitting = int(MAX_PASS_SECONDS / longest_seconds) if self.masks_padding else 1
        size = max(len(waveforms) if self.model.training else fitting, 1)
        rows = range(len(waveforms))
        return (rows[start : start + size] for start in rows[::size])

    def _features(
        self, clip: Waveform, row: int, augment: FeatureAugmentation | None
    ) -> tuple[Tensor, Tensor]:
        """A row for each frame, and the mask of those that count."""
        audio = np.pad(clip, (0, max(MIN_SAMPLES - len(clip), 0)))
        with torch.autocast("cpu", enabled=False):  # half precision loses the quiet bands
            made = self.extractor(
                audio, sampling_rate=SAMPLE_RATE_HZ, return_tensors="pt", return_attention_mask=True
            )
        features = made.input_features[0]
        if augment:  # a row may hold several frames of mel bins, end to end
            by_bin = features.reshape(1, -1, self.extractor.feature_size).mT
            features = augment(by_bin, [by_bin.shape[-1]], [row]).mT.reshape_as(features)
        return features, made.attention_mask[0]


def config_for_training(files: ModelFiles) -> Any:
    """The checkpoint's config, less the randomness that eartune does without."""
    config = AutoConfig.from_pretrained(files.folder, trust_remote_code=False)
    encoder = getattr(config, "encoder_config", config)
    # Layer drop leaves DDP waiting for gradients. The model's own masking crashes on short clips,
    # and its mask embedding is missing from some checkpoints: eartune masks instead. With attention
    # dropout, a CPU keeps every layer's frames² scores.
    for key in ("layerdrop", "mask_time_prob", "mask_feature_prob", "attention_dropout"):
        if hasattr(encoder, key):
            setattr(encoder, key, 0.0)
    return config


def list_letters(letters: Sequence[str]) -> str:
    return " ".join(letters[:LETTERS_SHOWN]) + " ..." * (len(letters) > LETTERS_SHOWN)
