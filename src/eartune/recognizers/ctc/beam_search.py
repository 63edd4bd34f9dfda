"""A beam search over a CTC model's frames, in which a preference for some texts has its say."""

import heapq
from functools import cache
from typing import NamedTuple

from torch import Tensor

from eartune.recognizers.ctc.vocabulary import CtcVocabulary
from eartune.recognizers.preference import TextPreference

USUAL_BEAMS = 24
TOKENS_PER_FRAME = 8
MARGIN_NATS = 10.0  # behind a frame's best token, or the best hypothesis, nothing is kept


class _Path(NamedTuple):
    log_probability: float
    token_id: int  # at the last frame
    before: "_Path | None"


def best_path(
    logits: Tensor, vocabulary: CtcVocabulary, preference: TextPreference | None, beams: int
) -> list[int]:
    """A token for each frame. A text is judged by its likeliest path, which times its words."""
    preference = preference or TextPreference()
    score = cache(preference.score)
    likeliest = logits.detach().float().log_softmax(-1).topk(min(TOKENS_PER_FRAME, logits.shape[1]))
    beam = [("", _Path(0.0, vocabulary.blank, None))]
    for values, token_ids in zip(*(each.tolist() for each in likeliest), strict=True):
        longer: dict[tuple[str, int], _Path] = {}
        for value, token_id in zip(values, token_ids, strict=True):
            if value < values[0] - MARGIN_NATS:
                break
            piece = vocabulary.text_of(token_id)
            for text, path in beam:
                key = text if token_id == path.token_id else _joined(text, piece), token_id
                total = path.log_probability + value
                if key not in longer or longer[key].log_probability < total:
                    longer[key] = _Path(total, token_id, path)
        totals = {key: path.log_probability + score(key[0]) for key, path in longer.items()}
        best = heapq.nlargest(beams, totals, key=totals.__getitem__)
        beam = [(k[0], longer[k]) for k in best if totals[k] > totals[best[0]] - MARGIN_NATS]

    _, path = max(beam, key=lambda each: each[1].log_probability + score(each[0], has_ended=True))
    frames = []
    while path.before:
        frames.append(path.token_id)
        path = path.before
    return frames[::-1]


def _joined(text: str, piece: str) -> str:
    """With no doubled spaces, which would fill the beam with copies of one text."""
    return text + (piece.lstrip() if text[-1:] in ("", " ") else piece)
