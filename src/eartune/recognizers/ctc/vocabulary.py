"""A CTC model's characters: from text to labels, and from frames to words."""

import json
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from transformers import Wav2Vec2CTCTokenizer

from eartune.errors import EartuneError
from eartune.scoring.spellings import fold_text, plain_spelling
from eartune.scoring.writing import begins_unspaced_word

BLANK, UNKNOWN, SPACE = "<pad>", "<unk>", "|"


class SpelledWord(NamedTuple):
    text: str
    frames: list[int]  # those in which one of its characters is the likeliest token
    follows_space: bool


def join_words(words: Iterable[SpelledWord]) -> str:
    return "".join(" " * word.follows_space + word.text for word in words).strip()


class CtcVocabulary:
    """The tokens that a CTC model writes, each of which is one character.

    Labels lose their case and punctuation, which a model of sounds can't hear, but not their
    spelling. A vocabulary that was not `extended` for them folds a word that it can't write, as ß
    is to ss, and then leaves out the letters that it still lacks.
    """

    file_name: ClassVar[str] = "vocab.json"
    tokenizer_class: ClassVar[Any] = Wav2Vec2CTCTokenizer

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.blank: int = tokenizer.pad_token_id
        self.size: int = max(tokenizer.get_vocab().values()) + 1
        self._texts = self._read_texts()
        self._ids = {text: token_id for token_id, text in self._texts.items()}
        letters = "".join(self._ids)
        self._upper_case = sum(map(str.isupper, letters)) > sum(map(str.islower, letters))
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
        return cls._of_ids({token: index for index, token in enumerate(tokens)})

    def lacking_letters(self, texts: Iterable[str]) -> list[str]:
        letters = {letter for text in texts for letter in plain_spelling(text)}
        return sorted(set(self._cased("".join(letters))) - self._ids.keys())

    def extended(self, letters: Sequence[str], first_id: int) -> Self:
        """With these letters from `first_id` on, where the head's rows end."""
        tokenizer = self.tokenizer
        roles = ("pad_token", "unk_token", "word_delimiter_token", "bos_token", "eos_token")
        ids = self._ids_with(letters, first_id)
        named = {role: str(getattr(tokenizer, role)) for role in roles}
        return self._of_ids(ids, **{role: token for role, token in named.items() if token in ids})

    def extends(self, other: "CtcVocabulary") -> bool:
        return self.blank == other.blank and other._texts.items() < self._texts.items()

    def targets(self, text: str) -> list[int]:
        known = "".join(character for character in self._spelling(text) if character in self._ids)
        return self._encode(" ".join(known.split()))

    def collapse(self, frame_ids: Sequence[int]) -> list[int]:
        """Repeats go before blanks do, or HELLO would lose an L."""
        return [token_id for token_id, _ in groupby(frame_ids) if token_id != self.blank]

    def text_of(self, token_id: int) -> str:
        """What it writes: nothing, for the blank and the other control tokens."""
        return self._texts.get(token_id, "")

    def words(self, frame_ids: Sequence[int]) -> list[SpelledWord]:
        """In a script without spaces, each token is a word."""
        words: list[SpelledWord] = []
        is_new = True
        for token_id, run in groupby(enumerate(frame_ids), lambda pair: pair[1]):
            text = self.text_of(token_id)
            frames = [frame for frame, _ in run]
            is_new = is_new or text.startswith(" ")
            if text := text.strip():
                if is_new or begins_unspaced_word(text):
                    words.append(SpelledWord("", [], follows_space=is_new))
                last, is_new = words.pop(), False
                words.append(last._replace(text=last.text + text, frames=last.frames + frames))
        return words

    @classmethod
    def _of_ids(cls, ids: Mapping[str, int], **special_tokens: str) -> Self:
        named = {"bos_token": None, "eos_token": None, **special_tokens}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, cls.file_name)
            path.write_text(json.dumps(ids))
            return cls(Wav2Vec2CTCTokenizer(str(path), **named))

    def _ids_with(self, letters: Sequence[str], first_id: int) -> dict[str, int]:
        """A tokenizer may list control tokens that the head has no row for, which make way."""
        kept = {token: i for token, i in self.tokenizer.get_vocab().items() if i < first_id}
        return kept | {letter: index for index, letter in enumerate(letters, first_id)}

    def _read_texts(self) -> dict[int, str]:
        """What each token writes. One of several characters, such as <s>, writes nothing."""
        texts = {i: token for token, i in self.tokenizer.get_vocab().items() if len(token) == 1}
        return texts | {self.tokenizer.word_delimiter_token_id: " "}

    def _encode(self, spelling: str) -> list[int]:
        return [self._ids[character] for character in spelling]

    def _spelling(self, text: str) -> str:
        return " ".join(map(self._spelling_of_word, plain_spelling(text).split()))

    def _spelling_of_word(self, word: str) -> str:
        if self._can_write(spelling := self._cased(word)):
            return spelling
        return fold_text(word).upper() if self._upper_case else fold_text(word)

    def _cased(self, letters: str) -> str:
        """A letter stays small if its capital reads back as another, as those of ß and ı do."""
        if not self._upper_case:
            return letters
        return "".join(c.upper() if c.upper().lower() == c else c for c in letters)

    def _can_write(self, spelling: str) -> bool:
        return all(character in self._ids for character in spelling)
