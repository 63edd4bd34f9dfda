"""Whisper's prompts, languages and label tokens."""

import re
from collections.abc import Sequence
from typing import Any

from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from eartune.errors import EartuneError
from eartune.recognizers.protocol import Label
from eartune.recognizers.term_bias import TermBias, written_forms
from eartune.scoring.writing import begins_unspaced_word

SECONDS_PER_TIMESTAMP = 0.02
ADD_TOKENIZER = 'WhisperProcessor.from_pretrained("openai/whisper-small").save_pretrained(FOLDER)'


def language_code(language: str) -> str:
    """Whisper's code for a code (`ml`), a locale (`zh-CN`) or an English name (`Malayalam`)."""
    name = language.strip().lower()
    return str(TO_LANGUAGE_CODE.get(name, name.replace("_", "-").split("-")[0]))


class WhisperTokens:
    """One prompt serves training and decoding, so the two can't drift apart."""

    def __init__(
        self, tokenizer: Any, generation_config: Any, model_name: str, task: str = "transcribe"
    ) -> None:
        self.tokenizer, self.task = tokenizer, task
        self.start: int = generation_config.decoder_start_token_id
        self.end: int = tokenizer.eos_token_id
        self.never_decoded: list[int] = list(generation_config.suppress_tokens or [])
        self.never_first: list[int] = list(generation_config.begin_suppress_tokens or [])
        self.term_bias: TermBias | None = None
        self._model_name = model_name
        self._no_timestamps: int = tokenizer.convert_tokens_to_ids("<|notimestamps|>")
        self._task: int = tokenizer.convert_tokens_to_ids(f"<|{task}|>")
        if not hasattr(generation_config, "is_multilingual"):
            raise EartuneError(
                f"model.name={model_name} does not say which languages it has. Copy "
                "generation_config.json into it from the Whisper model that it was made from."
            )
        if getattr(generation_config, "no_timestamps_token_id", None) not in (
            None,
            self._no_timestamps,
        ):
            raise EartuneError(
                f"model.name={model_name} has the tokenizer of another Whisper model, or only part "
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
                f"model.name={model_name} is English-only, so it can't translate. Use a "
                "multilingual checkpoint, such as model=whisper_small."
            )

    def resolve_language(self, language: str) -> str:
        code = language_code(language)
        if not self.languages and code != "en":
            raise EartuneError(
                f"model.name={self._model_name} is English-only, but the language is "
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

    def prompt(self, language: str) -> list[int]:
        if not self.languages:
            return [self.start, self._no_timestamps]
        return [self.start, self.languages[language], self._task, self._no_timestamps]

    def timed(self, prompt: list[int]) -> list[int]:
        """The same prompt, asking for timestamps."""
        return prompt[:-1]

    def targets(self, label: Label) -> list[int]:
        """What follows the prompt: the text, with Whisper's leading space, and one end token."""
        if isinstance(label, str):
            return [*self.spoken(label), self.end]
        segments = (
            [self._timestamp(part.start), *self.spoken(part.text), self._timestamp(part.end)]
            for part in label
        )
        return [*(token_id for segment in segments for token_id in segment), self.end]

    def count(self, label: Label) -> int:
        return (3 if self.languages else 1) + isinstance(label, str) + len(self.targets(label))

    def text(self, token_ids: Sequence[int]) -> str:
        decode = self.tokenizer.backend_tokenizer.decode
        return str(decode(self._words_among(token_ids), skip_special_tokens=False)).strip()

    def spoken(self, text: str) -> list[int]:
        words = f" {text.strip()}" if text.strip() else ""
        token_ids = self.tokenizer.encode(
            words, add_special_tokens=False, split_special_tokens=True
        )
        return self._words_among(token_ids)  # `<|1.00|>` is no word

    def favour(self, terms: Sequence[str]) -> None:
        forms = written_forms(terms)
        spaced = [self.spoken(form) for form in forms]
        unspaced = [
            self.tokenizer.encode(form, add_special_tokens=False)
            for form in forms
            if begins_unspaced_word(form)
        ]
        self.term_bias = TermBias([*spaced, *unspaced])

    def word_starts(self, token_ids: Sequence[int]) -> list[int]:
        decode = self.tokenizer.backend_tokenizer.decode
        return [i for i, token_id in enumerate(token_ids) if decode([token_id]).startswith(" ")]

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

    def _words_among(self, token_ids: Sequence[int]) -> list[int]:
        return [each for each in token_ids if each < self.end or each in self.added_words]

    def _timestamp(self, seconds: float) -> int:
        return self._no_timestamps + 1 + round(seconds / SECONDS_PER_TIMESTAMP)
