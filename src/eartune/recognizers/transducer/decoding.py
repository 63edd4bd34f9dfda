"""Greedy decoding of a batch by a transducer, and the times of the words that it writes."""

import math
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from eartune.devices import upload
from eartune.recognizers.preference import TokenBias
from eartune.recognizers.protocol import Word
from eartune.recognizers.transducer.loss import Joint
from eartune.scoring.writing import begins_unspaced_word

Memory = tuple[Tensor, ...]  # a predictor's, with the clips along the second axis
Predict = Callable[[Tensor, Memory | None], tuple[Tensor, Memory]]  # from token ids to states


class Emission(NamedTuple):
    token_id: int
    frame: int
    frames: int  # its duration
    log_probability: float


def decode_greedily(
    joint: Joint,
    predict: Predict,
    clips: Sequence[Tensor],
    is_too_long: Callable[[int, list[int]], bool],
    bias: TokenBias | None = None,
) -> list[list[Emission]]:
    """Each clip's tokens. It leaves the batch at its last frame, or once it `is_too_long`."""
    frames, device = torch.nn.utils.rnn.pad_sequence(list(clips), batch_first=True), clips[0].device
    emitted: list[list[Emission]] = [[] for _ in clips]
    token_ids: list[list[int]] = [[] for _ in clips]
    at, live = [0] * len(clips), list(range(len(clips)))
    states, memory = predict(torch.full((len(clips), 1), joint.blank, device=device), None)
    while live:
        rows, places = upload(torch.tensor([live, [at[row] for row in live]]), device)
        logits, durations = joint(frames[rows, places], states[rows, 0])
        chosen = logits.argmax(dim=-1, keepdim=True)
        if bias:  # only on which token is written, since a blank would escape every penalty
            scores = bias.applied([token_ids[row] for row in live], logits)
            scores[:, joint.blank] = -torch.inf
            chosen = chosen.where(chosen == joint.blank, scores.argmax(dim=-1, keepdim=True))
        chances = logits.log_softmax(dim=-1).gather(-1, chosen)
        step = torch.cat([chosen, durations.argmax(dim=-1, keepdim=True), chances], dim=1).tolist()
        writing = []
        for row, (token_id, choice, log_probability) in zip(live, step, strict=True):
            duration = joint.durations[int(choice)]
            if token_id == joint.blank:
                duration = max(duration, 1)
            else:
                emitted[row].append(Emission(int(token_id), at[row], duration, log_probability))
                token_ids[row].append(int(token_id))
                writing.append(row)
            at[row] += duration
        if writing:
            last = [token_ids[row][-1] for row in writing]
            rows, inputs = upload(torch.tensor([writing, last]), device)
            states[rows], moved = predict(inputs[:, None], tuple(own[:, rows] for own in memory))
            for own, new in zip(memory, moved, strict=True):
                own[:, rows] = new
        live = [r for r in live if at[r] < len(clips[r]) and not is_too_long(r, token_ids[r])]
    return emitted


def timed_words(
    emitted: Sequence[Emission], piece_of: Callable[[int], str], frame_seconds: float
) -> list[Word]:
    """A word lasts until the duration of its last sound is over. Its punctuation may come later."""
    groups: list[list[Emission]] = []
    is_new = True
    for emission in emitted:
        piece = piece_of(emission.token_id)
        is_new = is_new or piece.startswith(" ") or begins_unspaced_word(piece)
        if piece.strip():
            groups += [[]] if is_new else []
            groups[-1].append(emission)
            is_new = False
    words = []
    for index, group in enumerate(groups):
        sounds = [each for each in group if any(map(str.isalnum, piece_of(each.token_id)))]
        last = (sounds or group)[-1]
        following = groups[index + 1][0].frame if index + 1 < len(groups) else math.inf
        words.append(
            Word(
                start=group[0].frame * frame_seconds,
                end=min(last.frame + max(last.frames, 1), following) * frame_seconds,
                text="".join(piece_of(each.token_id) for each in group).strip(),
                confidence=round(math.exp(fmean(each.log_probability for each in group)), 3),
            )
        )
    return words
