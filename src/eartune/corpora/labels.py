"""What becomes of a corpus's transcripts before a model is trained on them."""

from collections.abc import Sequence

from eartune.corpora.records import Corpus, Utterance
from eartune.corpora.sampling import spread_evenly
from eartune.errors import EartuneError
from eartune.scoring import has_case_or_punctuation
from eartune.scoring.normalizers import are_all_capitals, remove_tags
from eartune.scoring.spellings import plain_spelling
from eartune.scoring.writing import looks_turkish, lower_case, sentence_case

CLIPS_SHOWN = 3


def is_all_capitals(utterances: Sequence[Utterance]) -> bool:
    return are_all_capitals(utterance.text for utterance in utterances)


def wants_restyling(choice: object, utterances: Sequence[Utterance], setting: str) -> bool:
    """`choice` is true, false, or `auto`: if the texts have no style of their own."""
    if choice == "auto":
        return not has_case_or_punctuation(remove_tags(clip.text) for clip in utterances)
    if not isinstance(choice, bool):
        raise EartuneError(f"{setting}={choice} must be auto, true or false.")
    return choice


def example_labels(
    corpus: Corpus, language: str | None, for_ctc: bool
) -> list[tuple[Utterance, str]]:
    """A few clips of the first split, each with the text that a model would be taught."""
    clips = corpus.splits[0].utterances
    language = language or ("tr" if looks_turkish(clip.text for clip in clips[:1000]) else None)
    recases = not for_ctc and is_all_capitals(clips)

    def label(clip: Utterance) -> str:
        text, spoken = remove_tags(clip.text), language or clip.language
        if for_ctc:
            return plain_spelling(lower_case(text, spoken))
        # Training detects a language that isn't stated, and capitals in ASCII are mostly English.
        spoken = spoken or ("en" if text.isascii() else None)
        return sentence_case(text, spoken) if recases else text

    return [(clip, label(clip)) for clip in spread_evenly(clips, CLIPS_SHOWN)]
