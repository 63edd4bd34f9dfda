"""A CTC vocabulary whose tokens are pieces of words, as SentencePiece makes them."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Self

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from eartune.recognizers.ctc.vocabulary import BLANK, UNKNOWN, CtcVocabulary
from eartune.scoring.spellings import plain_spelling

WORD_START = "▁"
NEW_VOCABULARY_TOKENS = 256  # few enough for some hours of speech to teach each one
MIN_USES = 2  # of a piece, in the corpus


class SubwordVocabulary(CtcVocabulary):
    """Labels are spelled as for characters, and then cut into pieces by the tokenizer."""

    file_name = "tokenizer.json"
    tokenizer_class: ClassVar[Any] = transformers.ParakeetTokenizer

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> Self:
        pieces = Tokenizer(models.BPE(unk_token=UNKNOWN))
        pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        trainer = trainers.BpeTrainer(
            vocab_size=NEW_VOCABULARY_TOKENS,
            min_frequency=MIN_USES,
            special_tokens=[BLANK, UNKNOWN],
            show_progress=False,
        )
        pieces.train_from_iterator(map(plain_spelling, texts), trainer)
        return cls(cls.tokenizer_class(tokenizer_object=pieces, pad_token=BLANK, unk_token=UNKNOWN))

    def lacking_letters(self, texts: Iterable[str]) -> list[str]:
        normalizer = self.tokenizer.backend_tokenizer.normalizer  # which may respell a letter
        words = {word for text in texts for word in plain_spelling(text).split()}
        spellings = {*words, *(map(normalizer.normalize_str, words) if normalizer else ())}
        return sorted({letter for word in spellings for letter in word} - self._ids.keys())

    def extended(self, letters: Sequence[str], first_id: int) -> Self:
        stored = json.loads(self.tokenizer.backend_tokenizer.to_str())
        stored["model"]["vocab"] = self._ids_with(letters, first_id)
        pieces = Tokenizer.from_str(json.dumps(stored))
        named = {role: getattr(self.tokenizer, role) for role in ("pad_token", "unk_token")}
        return type(self)(self.tokenizer_class(tokenizer_object=pieces, **named))

    def _read_texts(self) -> dict[int, str]:
        control_ids = set(self.tokenizer.all_special_ids)
        return {
            token_id: token.replace(WORD_START, " ")
            for token, token_id in self.tokenizer.get_vocab().items()
            if token_id not in control_ids
        }

    def _encode(self, spelling: str) -> list[int]:
        return list(self.tokenizer.encode(spelling, add_special_tokens=False))
