"""One corpus of a run: where it is, how much it weighs, and what language it is in."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eartune.batching.clip_set import ClipSet
from eartune.corpora import Corpus, ModelLimits, ReadOptions, prepare_corpus
from eartune.corpora.exclusion import without_excluded
from eartune.corpora.labels import is_all_capitals
from eartune.errors import EartuneError
from eartune.language_detection import LanguageDetector
from eartune.recognizers import Recognizer
from eartune.recognizers.protocol import translates_into

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CorpusSource:
    name: str
    root: str | None = None
    train: str | None = None
    val: str | None = None
    test: str | None = None
    weight: float = 1.0  # its share of the training batches; 0 only validates
    validate: bool = True
    language: str | None = None
    layout: str | None = None
    audio_root: str | None = None
    columns: Mapping[str, str] | None = None
    allow_commands: bool = False
    encoding: str | None = None
    tier: str | Sequence[str] | None = None
    exclude: str | None = None  # a file of ids

    def read(self, limits: ModelLimits, max_bad_share: float, hold_out_seed: int) -> Corpus:
        """Only the splits that the run will use are returned."""
        if not isinstance(self.weight, int | float) or self.weight < 0:
            raise EartuneError(f"The weight of {self.name} is {self.weight}; give 0 or more.")
        trains, options = self.weight > 0, ReadOptions.of_settings(vars(self))
        corpus = prepare_corpus(
            *(None if p is None else str(p) for p in (self.root, self.train, self.val, self.test)),
            options=options,
            limits=limits,
            max_bad_share=max_bad_share,
            hold_out_seed=hold_out_seed if trains and self.validate else None,
        )
        if self.exclude is not None:  # after the holding out, so that it moves no other clip
            corpus = without_excluded(corpus, Path(str(self.exclude)), options.encoding)
        if trains and corpus.train is None:
            raise EartuneError(
                f"The corpus {self.name} has no training split. Name one with data.train."
            )
        # A corpus that is never trained on needs no split of its own to be validated on.
        val = corpus.val or (None if trains else corpus.train)
        if val and not corpus.val and any(clip.model_labelled for clip in val.utterances):
            raise EartuneError(
                f"{self.name} is model-labelled, so it only trains: give it a weight."
            )
        is_model_labelled = corpus.train and all(c.model_labelled for c in corpus.train.utterances)
        if self.validate and val is None and not is_model_labelled:
            raise EartuneError(
                f"The corpus {self.name} has only a test split, which must not steer training. "
                "To validate on it all the same, name it as `val`."
            )
        train = corpus.train if trains else None
        return replace(corpus, train=train, val=val if self.validate else None)

    def label(
        self,
        corpus: Corpus,
        recognizer: Recognizer[Any],
        drop_tags: bool,
        detector: LanguageDetector,
    ) -> dict[str, ClipSet]:
        """The corpus's splits by role, with their languages settled."""
        splits = {role: getattr(corpus, role) for role in ("train", "val", "test")}
        first, forced = corpus.splits[0], ReadOptions.of_settings(vars(self)).language
        stated = {u.language for split in corpus.splits for u in split.utterances}
        languages = {
            language: recognizer.resolve_language(
                forced or language or detector.language_of(self.name, first, recognizer)
            )
            for language in stated
        }
        sentence_case = recognizer.prefers_sentence_case and is_all_capitals(first.utterances)
        if sentence_case and corpus.train:
            log.info(
                f"{self.name} is all in capitals, which the model tokenises badly: training on "
                "sentence case."
            )
        lower_case = bool(getattr(recognizer, "prefers_lower_case", False))
        return {
            role: ClipSet(
                self.name,
                split.utterances,
                languages,
                sentence_case,
                drop_tags,
                lower_case=lower_case,
                written_in=translates_into(recognizer),
            )
            for role, split in splits.items()
            if split is not None
        }
