"""A CTC model's characters: from text to labels, and from frames to words."""

import json
import logging
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from transformers import Wav2Vec2CTCTokenizer

from eartune.errors import EartuneError
from eartune.scoring.normalizers import fold_text, plain_spelling
from eartune.scoring.writing import begins_unspaced_word

log = logging.getLogger(__name__)

BLANK, UNKNOWN, SPACE = "<pad>", "<unk>", "|"
MAX_UNSPELLABLE_SHARE = 0.05  # of a corpus's characters; more means another script


class SpelledWord(NamedTuple):
    text: str
    frames: list[int]  # those in which one of its characters is the likeliest token
    follows_space: bool


def join_words(words: Iterable[SpelledWord]) -> str:
    return "".join(" " * word.follows_space + word.text for word in words).strip()


class CtcVocabulary:
    """The tokens that a CTC model writes, each of which is one character.

    Labels lose their case and punctuation, which a model of sounds can't hear, but not their
    spelling. Only a word that the vocabulary can't write is folded, as ß is to ss.
    """

    file_name: ClassVar[str] = "vocab.json"
    tokenizer_class: ClassVar[Any] = Wav2Vec2CTCTokenizer

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.blank: int = tokenizer.pad_token_id
        self.size: int = max(tokenizer.get_vocab().values()) + 1
        self._texts = self._read_texts()
        self._ids = {text: token_id for token_id, text in self._texts.items()}
        self._upper_case = "".join(self._ids).isupper()
        self.highest_written_id = max(self.blank, *self._texts)

    @classmethod
    def load(cls, folder: Path, **options: Any) -> Self:
        try:
            return cls(cls.tokenizer_class.from_pretrained(folder, **options))
        except Exception as error:  # the tokenizers library raises no narrower class
            raise EartuneError(
                f"{folder / cls.file_name} is no vocabulary of one language ({error}). Restore "
                "it, or set model.vocabulary=corpus to make a new one."
            ) from error

    @classmethod
    def of_texts(cls, texts: Iterable[str]) -> Self:
        letters = {character for text in texts for character in plain_spelling(text)} - {" "}
        tokens = [BLANK, UNKNOWN, SPACE, *sorted(letters)]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, cls.file_name)
            path.write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
            return cls(Wav2Vec2CTCTokenizer(str(path), bos_token=None, eos_token=None))

    def check_spells(self, texts: Iterable[str], model_name: str) -> None:
        counts: Counter[str] = Counter()
        respelled = {}
        for word, count in Counter(
            w for text in texts for w in plain_spelling(text).split()
        ).items():
            spelling = self._spelling_of_word(word)
            counts.update({c: count * n for c, n in Counter(f"{spelling} ").items()})
            if spelling.lower() != word and self._can_write(spelling):
                respelled[word] = spelling.lower()
        advice = "model.vocabulary=corpus makes a vocabulary that has them."
        if respelled:
            examples = ", ".join(f"{old} as {new}" for old, new in list(respelled.items())[:3])
            log.warning(f"{model_name} lacks some letters, and will learn {examples}; {advice}")
        missing = Counter({c: count for c, count in counts.items() if c not in self._ids})
        if not missing:
            return
        share = missing.total() / counts.total()
        examples = " ".join(character.lower() for character, _ in missing.most_common(10))
        finding = f"{model_name} can't spell {share:.1%} of the corpus's characters ({examples})."
        if share > MAX_UNSPELLABLE_SHARE:
            raise EartuneError(f"{finding} {advice}")
        log.warning(f"{finding} They are left out of the labels; {advice}")

    def targets(self, text: str) -> list[int]:
        known = "".join(character for character in self._spelling(text) if character in self._ids)
        return self._encode(" ".join(known.split()))

    def collapse(self, frame_ids: Sequence[int]) -> list[int]:
        """Repeats go before blanks do, or HELLO would lose an L."""
        return [token_id for token_id, _ in groupby(frame_ids) if token_id != self.blank]

    def words(self, frame_ids: Sequence[int]) -> list[SpelledWord]:
        """In a script without spaces, each token is a word."""
        words: list[SpelledWord] = []
        is_new = True
        for token_id, run in groupby(enumerate(frame_ids), lambda pair: pair[1]):
            text = self._texts.get(token_id, "")
            frames = [frame for frame, _ in run]
            is_new = is_new or text.startswith(" ")
            if text := text.strip():
                if is_new or begins_unspaced_word(text):
                    words.append(SpelledWord("", [], follows_space=is_new))
                last, is_new = words.pop(), False
                words.append(last._replace(text=last.text + text, frames=last.frames + frames))
        return words

    def _read_texts(self) -> dict[int, str]:
        """What each token writes. One of several characters, such as <s>, writes nothing."""
        texts = {i: token for token, i in self.tokenizer.get_vocab().items() if len(token) == 1}
        return texts | {self.tokenizer.word_delimiter_token_id: " "}

    def _encode(self, spelling: str) -> list[int]:
        return [self._ids[character] for character in spelling]

    def _spelling(self, text: str) -> str:
        return " ".join(map(self._spelling_of_word, plain_spelling(text).split()))

    def _spelling_of_word(self, word: str) -> str:
        spelling = word.upper() if self._upper_case else word
        if self._can_write(spelling):
            return spelling
        return fold_text(word).upper() if self._upper_case else fold_text(word)

    def _can_write(self, spelling: str) -> bool:
        return all(character in self._ids for character in spelling)
