"""Whisper's decoding: greedy, with beams, and over long audio."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle
from transformers import GenerationMixin, LogitsProcessorList
from transformers.modeling_outputs import BaseModelOutput

from eartune.devices import upload
from eartune.recognizers.base import cap_characters
from eartune.recognizers.protocol import Segment, Transcript
from eartune.recognizers.whisper.model import pad_windows
from eartune.recognizers.whisper.padding import PaddingStore
from eartune.recognizers.whisper.tokens import WhisperTokens

# Whisper's published settings: a window that loops or is unsure is sampled again, ever hotter.
LONG_FORM_FALLBACK = {
    "temperature": (0.0, 0.2, 0.4, 0.6, 0.8, 1.0),
    "compression_ratio_threshold": 1.35,  # of token bytes, which is 2.4 of text
    "logprob_threshold": -1.0,
    "no_speech_threshold": 0.6,
}
# The untuned whisper-tiny and whisper-base were not seen to give a bare space even 0.4.
SURE_OF_A_BARE_SPACE = 0.9


def decode_greedily(
    model: Any,
    tokens: WhisperTokens,
    windows: Sequence[Tensor],
    prompts: Sequence[Sequence[int]],
    clip_seconds: Sequence[float],
    store: PaddingStore | None = None,
) -> list[Transcript]:
    """Picks the tokens that `generate` would, but a finished or looping row leaves the batch."""
    encoder_states, audio_mask = pad_windows(windows)
    padding = store.after([len(states) for states in windows]) if store else None
    device = encoder_states.device
    caps = [cap_characters(seconds) for seconds in clip_seconds]
    decoded: list[list[int]] = [[] for _ in prompts]
    ended = [False] * len(prompts)
    live_rows = list(range(len(prompts)))
    inputs = torch.tensor(prompts, device=device)
    never_decoded = torch.tensor(tokens.never_decoded, dtype=torch.long, device=device)
    cache = None
    for position in range(model.config.max_target_positions - inputs.shape[1]):
        # By position: transformers renamed the cache argument within the versions we admit.
        hidden, cache = model.model.decoder(
            inputs,
            None,
            encoder_states,
            cache,
            use_cache=True,
            audio_mask=audio_mask,
            padding=padding,
        )[:2]
        logits = model.proj_out(hidden[:, -1])
        logits[:, never_decoded] = -torch.inf
        if tokens.term_bias:
            tokens.term_bias.applied([decoded[row] for row in live_rows], logits)
        if position == 0:
            _ban_first_tokens(logits, tokens)
            if padding:  # once, into the cache, rather than at each token
                cached = cache.cross_attention_cache.layers
                for index, layer in enumerate(cached, start=-len(cached)):
                    layer.keys, layer.values = padding.appended_to(index, layer.keys, layer.values)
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
            slots = upload(torch.tensor(staying), device)
            cache.batch_select_indices(slots)
            inputs, encoder_states = inputs[slots], encoder_states[slots]
            audio_mask = None if audio_mask is None else audio_mask[slots]
            padding = padding and padding.of_clips(slots)
            live_rows = [live_rows[slot] for slot in staying]
    return [
        Transcript(tokens.text(token_ids), runaway=not has_ended)
        for token_ids, has_ended in zip(decoded, ended, strict=True)
    ]


def decode_with_beams(
    model: Any,
    tokens: WhisperTokens,
    windows: Sequence[Tensor],
    prompts: Sequence[Sequence[int]],
    clip_seconds: Sequence[float],
    beams: int,
    store: PaddingStore | None = None,
) -> list[Transcript]:
    """Clip by clip, so that each has its own cap."""
    transcripts = []
    for states, prompt, seconds in zip(windows, prompts, clip_seconds, strict=True):

        def is_over_cap(rows: Tensor, *_: Any, cap: float = cap_characters(seconds)) -> Tensor:
            return rows.new_tensor([len(tokens.text(row)) > cap for row in rows.tolist()]).bool()

        # Not Whisper's own `generate`, which hides whether a transcript ended.
        with _given(model.model.decoder, padding=store and store.after([len(states)])):
            (decoded,) = GenerationMixin.generate(
                model,
                encoder_outputs=BaseModelOutput(states[None]),
                decoder_input_ids=torch.tensor([prompt], device=states.device),
                num_beams=beams,
                max_length=model.config.max_target_positions,
                stopping_criteria=[is_over_cap],
                logits_processor=_processors(tokens),
            ).tolist()
        transcripts.append(Transcript(tokens.text(decoded), runaway=tokens.end not in decoded))
    return transcripts


def decode_long_form(
    model: Any, tokens: WhisperTokens, features: Tensor, language: str, beams: int
) -> list[Segment]:
    """Stock transformers' sequential decoding, seeded so that a file always reads the same."""
    prompt = {"language": language, "task": tokens.task} if tokens.languages else {}
    with torch.random.fork_rng(devices=[features.device] if features.is_cuda else []):
        torch.manual_seed(0)
        output = model.generate(
            input_features=features,
            attention_mask=torch.ones_like(features[:, 0]),
            return_timestamps=True,
            return_segments=True,
            num_beams=beams,
            logits_processor=_processors(tokens) or None,
            **prompt,
            **LONG_FORM_FALLBACK,
        )
    return [
        Segment(float(found["start"]), float(found["end"]), text)
        for found in output["segments"][0]
        if (text := tokens.text(found["tokens"].tolist()))
    ]


def _ban_first_tokens(logits: Tensor, tokens: WhisperTokens) -> None:
    """In place. Another tool may have taught a model to begin with a bare space, which it is then
    sure of; to ban that would make it write something else before its text.
    """
    space = logits[:, tokens.bare_space].clone()
    is_sure = logits.float().softmax(dim=-1)[:, tokens.bare_space] > SURE_OF_A_BARE_SPACE
    logits[:, tokens.never_first] = -torch.inf
    logits[:, tokens.bare_space] = space.where(is_sure, logits[:, tokens.bare_space])


def _processors(tokens: WhisperTokens) -> LogitsProcessorList:
    return LogitsProcessorList([tokens.term_bias] if tokens.term_bias else [])


def _given(module: nn.Module, **extra: Any) -> RemovableHandle:
    """A context in which each call of `module` gets arguments that `generate` would refuse."""
    return module.register_forward_pre_hook(
        lambda _, arguments, named: (arguments, named | extra), with_kwargs=True
    )
