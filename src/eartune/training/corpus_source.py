"""One corpus of a run: where it is, how much it weighs, and what language it is in."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eartune.batching.clip_set import ClipSet
from eartune.corpora import Corpus, ModelLimits, ReadOptions
from eartune.corpora.labels import is_all_capitals, wants_restyling
from eartune.corpora.lists import read_excluded
from eartune.corpora.preparation import list_corpus
from eartune.corpora.splitting import ListedCorpus
from eartune.errors import EartuneError
from eartune.recognizers import BaseRecognizer
from eartune.training.language_detection import LanguageDetector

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
    blank_is_silence: bool = False
    skip_unusable: bool = False
    literal_text: bool = False
    first_channel: int | None = None
    restyle: bool | str = "auto"
    section: str = "data"  # of the config, for messages

    def listed(
        self,
        limits: ModelLimits,
        max_bad_share: float,
        hold_out_seed: int,
        trust_splits: bool,
        translate: bool = False,
    ) -> ListedCorpus:
        """Its test split, and those of the others that the run will use."""
        if not isinstance(self.weight, int | float) or self.weight < 0:
            raise EartuneError(f"The weight of {self.name} is {self.weight}; give 0 or more.")
        trains, options = self.weight > 0, ReadOptions.of_settings(vars(self))
        corpus = list_corpus(
            *(None if p is None else str(p) for p in (self.root, self.train, self.val, self.test)),
            options=replace(
                options, blank_is_silence=self.blank_is_silence or trust_splits, translate=translate
            ),
            limits=limits,
            max_bad_share=max_bad_share,
        )
        excluded = {}
        if self.exclude is not None:
            path = Path(str(self.exclude))
            excluded = read_excluded(corpus, path, options.encoding, from_every_split=trust_splits)
        if trains and corpus.train is None:
            raise EartuneError(
                f"The corpus {self.name} has no training split. Name one with data.train."
            )
        # A corpus that is never trained on needs no split of its own to be validated on.
        if not (trains or corpus.val) and corpus.train:
            if any(clip.model_labelled for clip in corpus.train.utterances):
                raise EartuneError(
                    f"{self.name} is model-labelled, so it only trains: give it a weight."
                )
            corpus, excluded["val"] = (
                replace(corpus, val=corpus.train),
                excluded.get("train", set()),
            )
        if self.validate and not (trains or corpus.val):
            raise EartuneError(
                f"The corpus {self.name} has only a test split, which must not steer training. "
                "To validate on it all the same, name it as `val`."
            )
        corpus = replace(
            corpus,
            train=corpus.train if trains else None,
            val=corpus.val if self.validate else None,
        )
        seed = hold_out_seed if trains and self.validate else None
        return ListedCorpus(corpus, seed, excluded, self.skip_unusable)

    def takes_base_style(self, corpus: Corpus, recognizer: BaseRecognizer[Any]) -> bool:
        """Whether its labels are to be given the base model's capitals and punctuation."""
        setting = f"{self.section}.restyle"
        if not (corpus.train and wants_restyling(self.restyle, corpus.train.utterances, setting)):
            return False
        if not recognizer.prefers_sentence_case:
            if self.restyle is True:
                raise EartuneError(
                    f"{setting}=true, but {recognizer.name} is taught no capitals or punctuation. "
                    "Leave it at auto."
                )
            return False
        if self.restyle == "auto":
            log.info(
                f"{self.name} has no capitals or punctuation, so its labels take the base model's, "
                f"which would otherwise stop writing them. {setting}=false turns that off."
            )
        return True

    def label(
        self,
        corpus: Corpus,
        recognizer: BaseRecognizer[Any],
        drop_tags: bool,
        detector: LanguageDetector,
        trust_splits: bool = False,
    ) -> dict[str, ClipSet]:
        """The corpus's splits by role, with their languages settled."""
        splits = {role: getattr(corpus, role) for role in ("train", "val", "test")}
        first, forced = corpus.splits[0], ReadOptions.of_settings(vars(self)).language
        stated = {u.language for split in corpus.splits for u in split.utterances}
        setting = f"{self.section}.language"
        languages = {
            language: recognizer.resolve_language(
                forced or language or detector.language_of(self.name, first, recognizer, setting)
            )
            for language in stated
        }
        sentence_case = recognizer.prefers_sentence_case and is_all_capitals(first.utterances)
        if sentence_case and corpus.train:
            log.info(
                f"{self.name} is all in capitals, which the model tokenises badly: training on "
                "sentence case."
            )
        return {
            role: ClipSet(
                self.name,
                split.utterances,
                languages,
                sentence_case,
                drop_tags,
                lower_case=recognizer.prefers_lower_case,
                written_in=recognizer.translates_into,
                is_scored=role != "train" and not trust_splits,
            )
            for role, split in splits.items()
            if split is not None
        }
