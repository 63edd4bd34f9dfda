"""The loss of a model that writes token by token."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from eartune.devices import upload
from eartune.recognizers.protocol import Guide, Label, TokenLoss


def cross_entropy(
    head: Callable[[Tensor], Tensor],
    states: Tensor,
    starts: Mapping[int, int],
    targets: Sequence[Sequence[int]],
    labels: Sequence[Label | None],
    label_smoothing: float,
) -> TokenLoss:
    """Score each clip's decoder states against its target tokens.

    Args:
        head: Turns states into logits. It is the model's largest matrix, so it is called once.
        states: A row for each position that was decoded, of all the clips end to end.
        starts: By a clip's place in the batch, the row that predicts its first target.
        targets: Each clip's tokens.
        labels: Each clip's label, to tell which are guides.
        label_smoothing: The share of each target's probability that is spread over the rest.
    """
    guided = [row for row, label in enumerate(labels) if isinstance(label, Guide)]
    taught = [row for row in starts if row not in guided]
    token_ids = [token_id for row in taught for token_id in targets[row]]
    scored = [
        starts[row] + offset for row in taught + guided for offset in range(len(targets[row]))
    ]
    places = upload(torch.tensor(scored, dtype=torch.long), states.device)
    every_logit = head(states.index_select(0, places)).float()
    logits, *guided_logits = every_logit.split(
        [len(token_ids), *(len(targets[row]) for row in guided)]
    )
    expected = upload(torch.tensor(token_ids, dtype=torch.long), logits.device)
    total = functional.cross_entropy(
        logits, expected, reduction="sum", label_smoothing=label_smoothing
    )
    correct = (logits.argmax(dim=-1) == expected).sum()
    return TokenLoss(total, len(token_ids), correct, logits, guided_logits)
