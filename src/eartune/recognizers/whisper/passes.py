"""Which pass computes Whisper's layers: the lean one, its CUDA graph, or transformers' own."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from eartune.recognizers.graphs import GraphedPass, wants_graphs
from eartune.recognizers.whisper import lean, stock
from eartune.recognizers.whisper.features import round_up
from eartune.recognizers.whisper.padding import Padding
from eartune.recognizers.whisper.weights import NotCovered, StackWeights, read_stack

log = logging.getLogger(__name__)

# A graph serves one shape, so its batch is padded up to one of a few.
GRAPHED_POSITIONS = (128, 256, 384, 512, 768, 1024, 1280)
GRAPHED_TOKENS = (32, 64, 128, 256, 448)
GRAPHED_CLIPS_MULTIPLE = 4
GPU_POSITIONS_MULTIPLE = 8  # or a GPU's attention pads its bias again in each layer

# A lean pass, given its groups of inputs (one list for the encoder, two for the decoder).
Compute = Callable[[lean.Stack, Sequence[Sequence[Tensor]], Sequence[Padding | None]], list[Tensor]]


class TokenDecoder(Protocol):
    def __call__(self, token_ids: Tensor) -> Tensor:
        """Each clip's state after these further tokens."""

    def keep(self, slots: Tensor) -> None:
        """Go on with these clips alone."""


class WhisperPasses:
    """The encoder and the decoder, over groups of clips that each have one width."""

    def __init__(self, model: Any) -> None:
        stock.install_attention(model)
        self._encoder, self._decoder = model.model.encoder, model.model.decoder
        self._graphs: dict[Compute, GraphedPass] = {
            _encode: GraphedPass("encoder"),
            _decode: GraphedPass("decoder"),
        }
        self._reasons_given = set[str]()

    def padded_width(self, positions: int, device: torch.device) -> int:
        """How wide a GPU likes a group whose longest window has this many positions."""
        is_graphed = self._encoder.training and wants_graphs(device)
        steps = [step for step in GRAPHED_POSITIONS if step >= positions] if is_graphed else []
        fallback = self._encoder.max_source_positions if is_graphed else positions
        return min(steps, default=round_up(fallback, GPU_POSITIONS_MULTIPLE))

    def encode(
        self, groups: Iterable[tuple[Tensor, Padding | None]]
    ) -> list[tuple[Tensor, Padding | None]]:
        """Each group's states in place of its embedded windows, beside its padding."""
        weights = self._lean_weights(self._encoder)
        if not weights:
            return [(stock.encode(self._encoder, own, padding=each), each) for own, each in groups]
        windows, paddings = zip(*groups, strict=True)
        return list(zip(self._run(_encode, weights, [windows], paddings), paddings, strict=True))

    def decode(
        self,
        token_ids: Sequence[Tensor],
        states: Sequence[Tensor],
        paddings: Sequence[Padding | None],
    ) -> list[Tensor]:
        """Each group's state after each token, and maybe after some more that pad the rows."""
        weights = self._lean_weights(self._decoder)
        if not weights:
            given = zip(token_ids, states, paddings, strict=True)
            return [stock.decode(self._decoder, *group, padding=each) for *group, each in given]
        if self._decoder.training and wants_graphs(states[0].device):
            token_ids = list(map(self._with_graphed_width, token_ids))
        return self._run(_decode, weights, [list(map(self._embed, token_ids)), states], paddings)

    def token_decoder(self, states: Tensor, padding: Padding | None) -> TokenDecoder:
        weights = self._lean_weights(self._decoder)
        if not weights:
            return stock.CachedDecoder(self._decoder, states, padding)
        with _own_precision(weights) as dtype:
            stack = lean.Stack(weights, dtype)
            return _LeanDecoder(stack, lean.audio_memories(stack, [states], [padding]), self._embed)

    def record(self, window: Tensor, start_token: Tensor) -> list[lean.Memory]:
        """What each layer of the encoder and then of the decoder attends to in this window."""
        recording: list[lean.Memory] = []
        of_encoder, of_decoder = map(self._lean_weights, (self._encoder, self._decoder))
        if not (of_encoder and of_decoder):
            states = stock.encode(self._encoder, window, recording=recording)
            stock.decode(self._decoder, start_token, states, recording=recording)
            return recording
        with _own_precision(of_encoder) as dtype:
            encoded = lean.encode(lean.Stack(of_encoder, dtype), [window], [None], recording)
            (audio,) = lean.audio_memories(lean.Stack(of_decoder, dtype), encoded, [None])
        return recording + audio

    def _lean_weights(self, stack: Any) -> StackWeights | None:
        try:
            return read_stack(stack)
        except NotCovered as reason:
            name = "encoder" if stack is self._encoder else "decoder"
            message = f"Whisper's {name} takes transformers' slower pass, since {reason}."
            if stack.training and message not in self._reasons_given:
                self._reasons_given.add(message)
                log.info(message)
            return None

    def _run(
        self,
        compute: Compute,
        weights: StackWeights,
        inputs: Sequence[Sequence[Tensor]],
        paddings: Sequence[Padding | None],
    ) -> list[Tensor]:
        with _own_precision(weights) as dtype:
            is_step = self._encoder.training and wants_graphs(inputs[0][0].device)
            if is_step and len(paddings) == 1:
                group = [groups[0] for groups in inputs]
                replayed = self._replay(compute, weights, dtype, group, paddings[0])
                if replayed is not None:
                    return [replayed]
            return compute(lean.Stack(weights, dtype), inputs, paddings)

    def _replay(
        self,
        compute: Compute,
        weights: StackWeights,
        dtype: torch.dtype,
        group: Sequence[Tensor],
        padding: Padding | None,
    ) -> Tensor | None:
        def on_tensors(tensors: Sequence[Tensor], stand_ins: dict[Tensor, Tensor]) -> Tensor:
            stack = lean.Stack(weights.with_factors(lambda own: stand_ins.get(own, own)), dtype)
            own_padding = padding and Padding(*tensors[len(group) :])
            return compute(stack, [[each] for each in tensors[: len(group)]], [own_padding])[0]

        clips = len(group[0])
        more = round_up(clips, GRAPHED_CLIPS_MULTIPLE) - clips
        tensors = [functional.pad(each, (0, 0, 0, 0, 0, more)) for each in group]
        if padding:
            bias = functional.pad(padding.bias, (0, 0, 0, 0, 0, 0, 0, more))
            tensors += padding.keys, padding.values, bias
        every_weight = [*weights.frozen, *weights.factors]
        output = self._graphs[compute](on_tensors, tensors, every_weight, (dtype, weights.scale))
        return None if output is None else output[:clips]

    def _with_graphed_width(self, token_ids: Tensor) -> Tensor:
        length, limit = token_ids.shape[1], self._decoder.max_target_positions
        width = min([limit, *(step for step in GRAPHED_TOKENS if step >= length)])
        return functional.pad(token_ids, (0, width - length))

    def _embed(self, token_ids: Tensor, start: int = 0) -> Tensor:
        """In the positions' type, which is float32 unless the whole model is in a half type."""
        positions = self._decoder.embed_positions(token_ids, start)
        embedded: Tensor = self._decoder.embed_tokens(token_ids) + positions
        return embedded


class _LeanDecoder(lean.CachedDecoder):
    """Takes the ids of tokens, as transformers' decoder does."""

    def __init__(
        self,
        stack: lean.Stack,
        audio: list[list[lean.Memory]],
        embed: Callable[[Tensor, int], Tensor],
    ) -> None:
        super().__init__(stack, audio[0])
        self._embed = embed

    def __call__(self, token_ids: Tensor) -> Tensor:
        with torch.autocast(token_ids.device.type, enabled=False):
            return super().__call__(self._embed(token_ids, self.length))


def _encode(
    stack: lean.Stack, inputs: Sequence[Sequence[Tensor]], paddings: Sequence[Padding | None]
) -> list[Tensor]:
    return lean.encode(stack, inputs[0], paddings)


def _decode(
    stack: lean.Stack, inputs: Sequence[Sequence[Tensor]], paddings: Sequence[Padding | None]
) -> list[Tensor]:
    return lean.decode(stack, inputs[0], lean.audio_memories(stack, inputs[1], paddings))


@contextmanager
def _own_precision(weights: StackWeights) -> Iterator[torch.dtype]:
    """Turn autocast off, and give the type that it would have computed in."""
    weight = weights.weights[0][0]
    assert weight is not None
    kind = weight.device.type
    dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype
    with torch.autocast(kind, enabled=False):
        yield dtype
