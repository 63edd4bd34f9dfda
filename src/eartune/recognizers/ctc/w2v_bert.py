"""Meta's w2v-BERT 2.0: a Conformer on filter banks, which is published without a head."""

from typing import Any

from torch import Tensor

from eartune.recognizers.ctc.base import BaseCtcRecognizer
from eartune.recognizers.families import FAMILIES
from eartune.recognizers.model_files import ModelFiles

FILTER_BANK_HOP_SECONDS = 0.01


class W2vBertRecognizer(BaseCtcRecognizer):
    """The base class has the arguments."""

    family = FAMILIES["w2v_bert"]
    projections = (
        *("linear_q", "linear_k", "linear_v", "linear_out"),
        *("intermediate_dense", "output_dense"),
    )

    def load(self, files: ModelFiles) -> tuple[Any, Any]:
        model, extractor = super().load(files)
        # Many fine-tuned checkpoints end in a strided convolution, which reads past the mask.
        self.masks_padding = not model.config.add_adapter
        return model, extractor

    @property
    def frame_seconds(self) -> float:
        config = self.model.config
        stride = config.adapter_stride**config.num_adapter_layers if config.add_adapter else 1
        return float(FILTER_BANK_HOP_SECONDS * self.processor.stride * stride)

    def count_frames(self, input_lengths: Tensor) -> Tensor:
        frames: Tensor = self.model._get_feat_extract_output_lengths(input_lengths)
        return frames
