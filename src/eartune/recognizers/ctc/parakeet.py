"""NVIDIA's Parakeet CTC: a FastConformer that writes a subword or a blank for each 80 ms."""

from torch import Tensor, nn

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.recognizers.ctc.base import BaseCtcRecognizer
from eartune.recognizers.ctc.subwords import SubwordVocabulary
from eartune.recognizers.families import FAMILIES


class ParakeetRecognizer(BaseCtcRecognizer):
    """The base class has the arguments.

    A vocabulary from the corpus is of subwords too, since people say more characters in a second
    than this model has frames.
    """

    family = FAMILIES["parakeet_ctc"]
    projections = ("q_proj", "k_proj", "v_proj", "o_proj", "linear1", "linear2")
    head_name = "ctc_head"
    vocabulary_class = SubwordVocabulary

    @property
    def frame_seconds(self) -> float:
        samples = self.processor.hop_length * self.model.config.encoder_config.subsampling_factor
        return float(samples / SAMPLE_RATE_HZ)

    def count_frames(self, input_lengths: Tensor) -> Tensor:
        frames: Tensor = self.model._get_subsampling_output_length(input_lengths)
        return frames

    def make_head(self, width: int, tokens: int) -> nn.Module:
        convolution: nn.Module = type(self.model.ctc_head)(width, tokens, kernel_size=1)
        return convolution
