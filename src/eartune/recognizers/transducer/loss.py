"""The loss of a token-and-duration transducer (Xu et al., 2023), without its whole joint tensor.

A clip's lattice has a cell for each frame and each count of tokens written. From a cell, the model
writes the next token or a blank, and moves on by one of its durations. The loss sums over all the
ways through. Only those two tokens' scores matter, so each block of cells is reduced to them at
once, and its logits are computed again in the backward pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from eartune.devices import upload

CELLS_PER_BLOCK = 8_192  # whose logits take 270 MB with a vocabulary of 8,192
IMPOSSIBLE = -1e9  # a log probability; minus infinity would make gradients NaN


@dataclass(frozen=True)
class Joint:
    """A model's joint network, whose logits are those of its tokens and then of its durations."""

    network: Callable[[Tensor, Tensor], Tensor]  # of frames and the predictor's states
    blank: int
    durations: Sequence[int]  # in frames, rising

    def __call__(self, frames: Tensor, states: Tensor) -> tuple[Tensor, Tensor]:
        logits, count = self.network(frames, states).float(), len(self.durations)
        tokens, durations = logits.split([logits.shape[-1] - count, count], dim=-1)
        return tokens, durations


def transducer_loss(
    joint: Joint, frames: Sequence[Tensor], states: Sequence[Tensor], targets: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """Each clip's loss, and its token logits at the frame where each target is likeliest written.

    Args:
        joint: The joint network.
        frames: The encoder's output for each clip.
        states: The predictor's, before each of a clip's tokens and after the last.
        targets: Each clip's tokens, and then a blank.
    """
    most_frames, most_states = max(map(len, frames)), max(map(len, states))
    scores = torch.stack(
        [
            functional.pad(
                own := _scores(joint, *clip),
                (0, 0, 0, most_states - own.shape[1], 0, most_frames - len(own)),
            )
            for clip in zip(frames, states, targets, strict=True)
        ],
        dim=1,
    ).double()  # frame, clip, state, kind; in doubles, since long sums are subtracted
    blank, label, durations = scores[..., :1], scores[..., 1:2], scores[..., 2:]
    reached = _forward_scores(blank + durations, label + durations, joint.durations)

    # A path ends with a blank that lands just past the last frame.
    lasts = upload(torch.tensor([len(own) - 1 for own in states]), scores.device)
    left = torch.tensor([len(own) for own in frames]) - torch.arange(most_frames)[:, None]
    ends = (left[..., None] == torch.tensor(joint.durations)) & (left[..., None] > 0)
    endings = (reached[..., None] + blank + durations).take_along_dim(lasts.view(1, -1, 1, 1), 2)
    losses = -endings[:, :, 0].where(upload(ends, scores.device), IMPOSSIBLE).logsumexp(dim=(0, 2))

    written, logits = (reached + label[..., 0]).detach(), []
    for row, (own_frames, own_states) in enumerate(zip(frames, states, strict=True)):
        at = written[: len(own_frames), row, : len(own_states) - 1].argmax(dim=0)
        logits.append(joint(torch.cat([own_frames[at], own_frames[-1:]]), own_states)[0])
    return losses.float(), logits


def _scores(joint: Joint, frames: Tensor, states: Tensor, targets: Tensor) -> Tensor:
    """At each cell, the log probabilities of the blank, of the next target and of each duration."""
    wanted = torch.stack([torch.full_like(targets, joint.blank), targets], dim=-1)

    def of_block(block: Tensor, states: Tensor) -> Tensor:
        tokens, durations = joint(block[:, None], states)
        chosen = tokens.log_softmax(dim=-1).gather(-1, wanted.expand(len(block), -1, -1))
        return torch.cat([chosen, durations.log_softmax(dim=-1)], dim=-1)

    blocks = frames.split(max(CELLS_PER_BLOCK // len(states), 1))
    recomputed = partial(checkpoint, of_block, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([recomputed(block, states) for block in blocks])


def _forward_scores(blanks: Tensor, labels: Tensor, durations: Sequence[int]) -> Tensor:
    """The log probability of reaching each cell, a frame at a time for all the clips at once.

    `blanks` and `labels` are those of leaving a cell in each way, with each duration.
    """
    # A token leads into a cell from the state before.
    into = functional.pad(labels[:, :, :-1], (0, 0, 1, 0), value=IMPOSSIBLE)
    # Tokens of no duration chain within a frame, which one cumulative sum covers.
    chains = functional.pad(labels[:, :, :-1, 0], (1, 0)).cumsum(dim=-1)
    arrivals: list[list[Tensor]] = [[] for _ in range(len(blanks) + durations[-1])]
    nowhere = torch.full_like(chains[0], IMPOSSIBLE)
    arrivals[0].append(functional.pad(nowhere[:, 1:], (1, 0)))
    reached = []
    for frame, (blank, label, chain) in enumerate(zip(blanks, into, chains, strict=True)):
        here = torch.stack(arrivals[frame] or [nowhere]).logsumexp(dim=0)
        if durations[0] == 0:
            here = (here - chain).logcumsumexp(dim=-1) + chain
        reached.append(here)
        leaving = torch.logaddexp(here[..., None] + blank, here.roll(1, -1)[..., None] + label)
        for duration, scores in zip(durations, leaving.unbind(dim=-1), strict=True):
            if duration:
                arrivals[frame + duration].append(scores)
    return torch.stack(reached)
