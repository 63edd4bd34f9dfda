"""The loss of a model that writes token by token."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from eartune.devices import upload
from eartune.recognizers.protocol import Guide, Label, TokenLoss


def cross_entropy(
    head: Callable[[Tensor], Tensor],
    states: Mapping[int, Tensor],
    targets: Sequence[Sequence[int]],
    labels: Sequence[Label | None],
    label_smoothing: float,
) -> TokenLoss:
    """Score each clip's decoder states against its target tokens.

    Args:
        head: Turns states into logits. It is the model's largest matrix, so it is called once.
        states: By a clip's row in the batch, one state for each of its targets.
        targets: Each clip's tokens.
        labels: Each clip's label, to tell which are guides.
        label_smoothing: The share of each target's probability that is spread over the rest.
    """
    guided = [row for row, label in enumerate(labels) if isinstance(label, Guide)]
    taught = [row for row in states if row not in guided]
    token_ids = [token_id for row in taught for token_id in targets[row]]
    every_logit = head(torch.cat([states[row] for row in taught + guided])).float()
    logits, *guided_logits = every_logit.split(
        [len(token_ids), *(len(targets[row]) for row in guided)]
    )
    expected = upload(torch.tensor(token_ids, dtype=torch.long), logits.device)
    total = functional.cross_entropy(
        logits, expected, reduction="sum", label_smoothing=label_smoothing
    )
    correct = (logits.argmax(dim=-1) == expected).sum()
    return TokenLoss(total, len(token_ids), correct, logits, guided_logits)
