"""Whisper's decoding: greedy, and with beams."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers import GenerationMixin, LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from eartune.devices import upload, waits_for_launches
from eartune.recognizers.base import cap_characters
from eartune.recognizers.preference import TokenBias
from eartune.recognizers.protocol import Transcript
from eartune.recognizers.whisper.padding import Padding
from eartune.recognizers.whisper.passes import TokenDecoder
from eartune.recognizers.whisper.tokens import WhisperTokens

# The untuned whisper-tiny and whisper-base were not seen to give a bare space even 0.4.
SURE_OF_A_BARE_SPACE = 0.9
GPU_TOKENS_PER_READ = 8  # each read waits for the GPU; tokens past a row's end are thrown away


def decode_greedily(
    model: Any,
    tokens: WhisperTokens,
    decoder: TokenDecoder,
    prompts: Sequence[Sequence[int]],
    clip_seconds: Sequence[float],
    bias: TokenBias | None = None,
) -> list[Transcript]:
    """Picks the tokens that `generate` would, but a finished or looping row leaves the batch."""
    device, caps = model.device, list(map(cap_characters, clip_seconds))
    decoded: list[list[int]] = [[] for _ in prompts]

    def goes_on(row: int, token_ids: Sequence[int]) -> bool:
        for token_id in token_ids:
            decoded[row].append(token_id)
            if token_id == tokens.end or len(tokens.text(decoded[row])) > caps[row]:
                return False
        return True

    inputs = upload(torch.tensor(prompts), device)
    never_decoded = upload(torch.tensor(tokens.never_decoded, dtype=torch.long), device)
    tokens_per_read = GPU_TOKENS_PER_READ if waits_for_launches(device) and not bias else 1
    live_rows, unread = list(range(len(prompts))), []
    limit = model.config.max_target_positions - inputs.shape[1]
    for position in range(limit):
        logits = model.proj_out(decoder(inputs)).index_fill_(1, never_decoded, -torch.inf)
        if position == 0:
            _ban_first_tokens(logits, tokens)
        if bias:
            logits = bias.applied([decoded[row] for row in live_rows], logits)
        inputs = logits.argmax(dim=-1, keepdim=True)
        unread.append(inputs)
        if len(unread) < tokens_per_read and position < limit - 1:
            continue
        read, unread = torch.cat(unread, dim=1).tolist(), []
        staying = [slot for slot, row in enumerate(live_rows) if goes_on(row, read[slot])]
        if not staying:
            break
        if len(staying) < len(live_rows):
            slots = upload(torch.tensor(staying), device)
            decoder.keep(slots)
            inputs, live_rows = inputs[slots], [live_rows[slot] for slot in staying]
    return [Transcript(tokens.text(own), runaway=own[-1] != tokens.end) for own in decoded]


def decode_with_beams(
    model: Any,
    tokens: WhisperTokens,
    window: tuple[Tensor, Padding | None],
    prompt: Sequence[int],
    clip_seconds: float,
    beams: int,
    bias: TokenBias | None = None,
) -> Transcript:
    """One clip, since each has a cap of its own."""
    (states, padding), cap = window, cap_characters(clip_seconds)

    def is_over_cap(rows: Tensor, *_: Any) -> Tensor:
        return rows.new_tensor([len(tokens.text(row)) > cap for row in rows.tolist()]).bool()

    # Not Whisper's own `generate`, which hides whether a transcript ended.
    with _given(model.model.decoder, padding=padding):
        (decoded,) = GenerationMixin.generate(
            model,
            encoder_outputs=BaseModelOutput(states),
            decoder_input_ids=torch.tensor([prompt], device=states.device),
            num_beams=beams,
            max_length=model.config.max_target_positions,
            stopping_criteria=[is_over_cap],
            logits_processor=LogitsProcessorList([bias] if bias else []),
        ).tolist()
    return Transcript(tokens.text(decoded), runaway=tokens.end not in decoded)


def _ban_first_tokens(logits: Tensor, tokens: WhisperTokens) -> None:
    """In place. Another tool may have taught a model to begin with a bare space, which it is then
    sure of; to ban that would make it write something else before its text.
    """
    space = logits[:, tokens.bare_space].clone()
    is_sure = logits.float().softmax(dim=-1)[:, tokens.bare_space] > SURE_OF_A_BARE_SPACE
    logits[:, tokens.never_first] = -torch.inf
    logits[:, tokens.bare_space] = space.where(is_sure, logits[:, tokens.bare_space])


def _given(module: nn.Module, **extra: Any) -> RemovableHandle:
    """A context in which each call of `module` gets arguments that `generate` would refuse."""
    return module.register_forward_pre_hook(
        lambda _, arguments, named: (arguments, named | extra), with_kwargs=True
    )
