"""Batched greedy decoding with a key-value cache."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from eartune.recognizers.protocol import Transcript
from eartune.recognizers.whisper_tokens import WhisperTokens

# The cap is in characters, since a second of speech is 4 tokens in English and 40 in Malayalam,
# while the fastest speech in any script stays under this many characters.
CAP_CHARACTERS_PER_SECOND = 30
CAP_BASE_CHARACTERS = 32


def decode_greedily(
    model: Any,
    tokens: WhisperTokens,
    encoder_states: Tensor,
    prompts: Sequence[Sequence[int]],
    clip_seconds: Sequence[float],
) -> list[Transcript]:
    """Picks the tokens that `generate` would, but a finished or looping row leaves the batch."""
    device = encoder_states.device
    caps = [CAP_BASE_CHARACTERS + CAP_CHARACTERS_PER_SECOND * seconds for seconds in clip_seconds]
    decoded: list[list[int]] = [[] for _ in prompts]
    ended = [False] * len(prompts)
    live_rows = list(range(len(prompts)))
    inputs = torch.tensor(prompts, device=device)
    never_decoded = torch.tensor(tokens.never_decoded, dtype=torch.long, device=device)
    cache = None
    for position in range(model.config.max_target_positions - inputs.shape[1]):
        # By position: transformers renamed the cache argument within the versions we admit.
        hidden, cache = model.model.decoder(inputs, None, encoder_states, cache, use_cache=True)[:2]
        logits = model.proj_out(hidden[:, -1])
        logits[:, never_decoded] = -torch.inf
        if position == 0:
            logits[:, tokens.never_first] = -torch.inf
        inputs = logits.argmax(dim=-1, keepdim=True)

        staying = []
        for slot, (row, token_id) in enumerate(zip(live_rows, inputs[:, 0].tolist(), strict=True)):
            decoded[row].append(token_id)
            ended[row] = token_id == tokens.end
            if not ended[row] and len(tokens.text(decoded[row])) <= caps[row]:
                staying.append(slot)
        if not staying:
            break
        if len(staying) < len(live_rows):
            slots = torch.tensor(staying, device=device)
            cache.batch_select_indices(slots)
            inputs, encoder_states = inputs[slots], encoder_states[slots]
            live_rows = [live_rows[slot] for slot in staying]
    return [
        Transcript(tokens.text(token_ids), runaway=not has_ended)
        for token_ids, has_ended in zip(decoded, ended, strict=True)
    ]
