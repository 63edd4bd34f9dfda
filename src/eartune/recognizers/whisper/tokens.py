"""Whisper's prompts, languages and label tokens."""

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from transformers.convert_slow_tokenizer import bytes_to_unicode

from eartune.errors import EartuneError
from eartune.recognizers.preference import KEEP_BYTES
from eartune.recognizers.protocol import Label, Taught
from eartune.recognizers.whisper_languages import language_code
from eartune.scoring.writing import begins_unspaced_word

SECONDS_PER_TIMESTAMP = 0.02
LABELS_AT_A_TIME = 10_000
ADD_TOKENIZER = 'WhisperProcessor.from_pretrained("openai/whisper-small").save_pretrained(FOLDER)'
_BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}


class WhisperTokens:
    """One prompt serves training and decoding, so the two can't drift apart."""

    def __init__(
        self,
        tokenizer: Any,
        generation_config: Any,
        model_name: str,
        task: str = "transcribe",
        keeps_bare_space: bool = False,
    ) -> None:
        self.tokenizer, self.task = tokenizer, task
        self._settings, self._keeps_bare_space = generation_config, keeps_bare_space
        (self.bare_space,) = tokenizer.encode(" ", add_special_tokens=False)
        self.start: int = generation_config.decoder_start_token_id
        self.end: int = tokenizer.eos_token_id
        self.never_decoded: list[int] = list(generation_config.suppress_tokens or [])
        self.never_first: list[int] = list(generation_config.begin_suppress_tokens or [])
        self._own_bans = self.never_decoded, self.never_first
        self._model_name = model_name
        self._no_timestamps: int = tokenizer.convert_tokens_to_ids("<|notimestamps|>")
        self._task: int = tokenizer.convert_tokens_to_ids(f"<|{task}|>")
        if not hasattr(generation_config, "is_multilingual"):
            raise EartuneError(
                f"The model {model_name} does not say which languages it has. Copy "
                "generation_config.json into it from the Whisper model that it was made from."
            )
        if getattr(generation_config, "no_timestamps_token_id", None) not in (
            None,
            self._no_timestamps,
        ):
            raise EartuneError(
                f"The model {model_name} has the tokenizer of another Whisper model, or only part "
                f"of one. Add that of the model that it was made from: {ADD_TOKENIZER}."
            )
        # From the end token up, every other id is a control token or a timestamp.
        self.added_words: set[int] = {
            token_id
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token_id > self.end and not re.fullmatch(r"<\|.*\|>", token.content)
        }
        # Empty for English-only checkpoints, which take no language or task token.
        self.languages: dict[str, int] = {
            token.strip("<|>"): token_id
            for token, token_id in (
                generation_config.lang_to_id.items() if generation_config.is_multilingual else ()
            )
        }
        if task == "translate" and not self.languages:
            raise EartuneError(
                f"The model {model_name} is English-only, so it can't translate. Use a "
                "multilingual checkpoint, such as model=whisper_small."
            )

    def resolve_language(self, language: str) -> str:
        code = language_code(language)
        if not self.languages and code != "en":
            raise EartuneError(
                f"The model {self._model_name} is English-only, but the language is "
                f"{language!r}. Use a multilingual checkpoint, such as model=whisper_small."
            )
        if self.languages and code not in self.languages:
            raise EartuneError(
                f"Whisper has no token for the language {language!r}. Borrow the token of a "
                "related language, best one in the same script (data.language=mr for Konkani, "
                "say): the adapter teaches it the new meaning. Use the same token when you "
                f"transcribe. The choices: {', '.join(sorted(self.languages))}."
            )
        return code

    def taught_by(self, texts: Iterable[str], earlier: Taught) -> Taught:
        """What a model that has been taught `earlier` is taught by these labels too."""
        never_decoded, never_first = map(set, self._own_bans)
        needed, longest, remaining = set[int](), earlier.longest_label_tokens, iter(texts)
        while batch := list(islice(remaining, LABELS_AT_A_TIME)):
            for token_ids in map(self._as_opening, self._spaced(batch)):
                needed |= never_decoded.intersection(token_ids)
                needed |= never_first.intersection(token_ids[:1] or [self.end])
                longest = max(longest, len(token_ids))
        if earlier.allowed_tokens is None:
            return Taught(None, longest)
        return Taught(tuple(sorted(needed.union(earlier.allowed_tokens))), longest)

    def allow(self, taught: Taught) -> None:
        """Lift the bans on what was taught, in the config that `generate` and exports read too."""
        never_decoded, never_first = self._own_bans
        self.never_decoded = [t for t in never_decoded if t >= self.end or not taught.allows(t)]
        self.never_first = [t for t in never_first if not taught.allows(t)]
        self._settings.suppress_tokens = self.never_decoded or None
        self._settings.begin_suppress_tokens = self.never_first or None

    @property
    def has_lifted_a_ban(self) -> bool:
        """Whether it may write a token that its base model never does."""
        return self.never_decoded != self._own_bans[0]

    def prompt(self, language: str) -> list[int]:
        if not self.languages:
            return [self.start, self._no_timestamps]
        return [self.start, self.languages[language], self._task, self._no_timestamps]

    def timed(self, prompt: list[int]) -> list[int]:
        """The same prompt, asking for timestamps."""
        return prompt[:-1]

    def targets(self, label: Label) -> list[int]:
        """What follows the prompt: the text, and one end token."""
        if isinstance(label, str):
            return [*self.spoken(label), self.end]
        segments = (
            [self._timestamp(part.start), *self.spoken(part.text), self._timestamp(part.end)]
            for part in label
        )
        return [*(token_id for segment in segments for token_id in segment), self.end]

    def count(self, label: Label) -> int:
        """With the prompt and each leading space, as `families.whisper_limits` counts them."""
        texts = [label] if isinstance(label, str) else [part.text for part in label]
        timing = 1 if isinstance(label, str) else 2 * len(label)
        words = sum(len(self.continuing(text)) for text in texts)
        return (3 if self.languages else 1) + timing + words + 1

    def text(self, token_ids: Sequence[int]) -> str:
        decode = self.tokenizer.backend_tokenizer.decode
        return str(decode(self._words_among(token_ids), skip_special_tokens=False)).strip()

    def text_so_far(self, token_ids: Sequence[int]) -> str:
        """The same, but with the bytes of a last character that is still incomplete."""
        if not (text := self.text(token_ids)).endswith("\ufffd"):
            return text
        last_tokens = self.tokenizer.convert_ids_to_tokens(self._words_among(token_ids[-3:]))
        spelled = bytes(_BYTE_OF.get(each, 0) for each in "".join(last_tokens))
        begun = re.search(rb"[\xc0-\xff][\x80-\xbf]*\Z", spelled)
        return text[:-1] + begun[0].decode(errors=KEEP_BYTES) if begun else text

    def spoken(self, text: str) -> list[int]:
        """The tokens of a text that opens a transcript or a segment."""
        return self._as_opening(self.continuing(text))

    def continuing(self, text: str) -> list[int]:
        """The tokens of a text that follows another word."""
        return self._spaced([text])[0]

    def word_edges(self, token_ids: Sequence[int]) -> list[int]:
        """Where words begin; in a script without spaces, wherever a whole character does."""
        decode, edges = self.tokenizer.backend_tokenizer.decode, [0]
        for index in range(1, len(token_ids)):
            before = decode(list(token_ids[edges[-1] : index]))
            after = decode(list(token_ids[index : index + 4]))  # a character is up to four bytes
            is_whole = before.strip() and not before.endswith("\ufffd")
            if is_whole and (after.startswith(" ") or begins_unspaced_word(after)):
                edges.append(index)
        return edges

    def _spaced(self, texts: Sequence[str]) -> list[list[int]]:
        spaced = [f" {text.strip()}" if text.strip() else "" for text in texts]
        encoded = self.tokenizer(spaced, add_special_tokens=False, split_special_tokens=True)
        return list(map(self._words_among, encoded["input_ids"]))  # `<|1.00|>` is no word

    def _as_opening(self, token_ids: list[int]) -> list[int]:
        """In many scripts the leading space is a token of its own, which no tool writes first."""
        is_bare = token_ids[:1] == [self.bare_space]
        return token_ids[1:] if is_bare and not self._keeps_bare_space else token_ids

    def _words_among(self, token_ids: Sequence[int]) -> list[int]:
        return [each for each in token_ids if each < self.end or each in self.added_words]

    def _timestamp(self, seconds: float) -> int:
        return self._no_timestamps + 1 + round(seconds / SECONDS_PER_TIMESTAMP)
