"""Telling the language of a corpus that states none, from its letters and its sound."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import chardet
import langcodes
import regex
import torch

from eartune.audio.decoding import SAMPLE_RATE_HZ, AudioError
from eartune.corpora import Split, fingerprint, load_clip, spread_evenly
from eartune.errors import EartuneError
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.base import BaseListener
from eartune.scoring import remove_tags
from eartune.scoring.spellings import language_by_letters
from eartune.scoring.writing import main_language

log = logging.getLogger(__name__)

UNDETERMINED_LANGUAGE = "und"
CLIPS_HEARD, CLIPS_AT_A_TIME, TEXTS_READ = 24, 8, 1_000
MIN_SECOND_SCRIPT_SHARE = 0.05  # of the texts
# Accented speech is often taken for another language, but seldom with this chance, and not twice.
SURE_CHANCE, MIN_SURE_CLIPS = 0.9, 2
MIN_MEAN_CHANCE = 0.5  # among the languages of the corpus's script
MIN_MEAN_CHANCE_TO_OVERRULE = 0.7  # among all languages
_UNICODE_SCRIPTS = {"Hans": ["Han"], "Hant": ["Han"], "Jpan": ["Han", "Hira", "Kana"]}
_UNICODE_SCRIPTS["Kore"] = ["Hang", "Han"]

Chances = Mapping[str, float]


def detect_language(
    corpus_name: str, split: Split, listener: BaseListener[Any], setting: str = "--language"
) -> str:
    """The one language of a split. If it has several, or can't be told, `setting` must say."""
    texts, heard = _spoken_texts(split, listener), _hear(corpus_name, split, listener)
    if not heard:  # a model that takes no language, so only the normaliser asks
        return language_by_letters(texts) or UNDETERMINED_LANGUAGE
    if len(heard[0]) == 1:
        return next(iter(heard[0]))

    def refusal(finding: str) -> EartuneError:
        return EartuneError(
            f"{corpus_name} states no language, and {finding}. Give each clip its own in a "
            f"`language` column, or one for all with {setting}."
        )

    scripts = Counter(_script_of(letter) for text in texts if (letter := _commonest_letter(text)))
    several = [s for s, n in scripts.items() if n >= max(MIN_SECOND_SCRIPT_SHARE * len(texts), 2)]
    if len(several) > 1:
        raise refusal(f"its texts are in several scripts: {', '.join(several)}")
    letter = _commonest_letter(" ".join(texts))
    heard = [{code: clip[code] for code in clip if _may_write(code, letter)} for clip in heard]
    if not heard[0]:
        raise refusal(f"the model has none that is written in {_script_of(letter)}")

    sure = Counter(code for clip in heard for code in clip if clip[code] > SURE_CHANCE)
    if len(several := [code for code in sure if sure[code] >= MIN_SURE_CLIPS]) > 1:
        raise refusal(f"the model hears several: {', '.join(sorted(several))}")
    means = _means([{code: p / (sum(c.values()) or 1) for code, p in c.items()} for c in heard])
    language, *others = sorted(means, key=means.__getitem__, reverse=True)
    if others and means[language] < MIN_MEAN_CHANCE and _language_of_texts(texts) != language:
        raise refusal(f"the model can't tell it: it may be {language}, {' or '.join(others[:2])}")
    log.info(f"{corpus_name} states no language; detected {language}.")
    return language


def language_beside(
    trained: str, split: Split, listener: BaseListener[Any], setting: str = "--language"
) -> str:
    """The language of a corpus that states none, for a model that was tuned on `trained`.

    That may be a borrowed token, which no detection would find. So it stands unless the corpus's
    words and its sound agree on another.
    """
    texts = _spoken_texts(split, listener)
    written, letter = _language_of_texts(texts), _commonest_letter(" ".join(texts))
    fits_script = _may_write(trained, letter)
    if fits_script and written in (None, main_language(trained)):
        return trained
    if not (heard := _hear("The corpus", split, listener)):
        return language_by_letters(texts) or UNDETERMINED_LANGUAGE
    chance = _means(heard).get(str(written), 0)
    if written and chance >= MIN_MEAN_CHANCE_TO_OVERRULE:
        log.info(f"The corpus states no language; detected {written}, not the model's {trained}.")
        return written
    if not fits_script and len(heard[0]) > 1:
        raise EartuneError(
            f"The corpus states no language, and its texts are in {_script_of(letter)}, unlike "
            f"the model's {trained}. Name the one to decode it in with {setting}."
        )
    return trained


class LanguageDetector:
    """Detects each of a run's corpora once, on the device that will train.

    Args:
        device: Where the model goes for the detection.
        detected: An earlier start's `detected`, which a resume and the other ranks reuse.
    """

    def __init__(self, device: torch.device, detected: Mapping[str, str] | None = None) -> None:
        self._device = device
        self.detected = dict(detected or {})  # by the fingerprints of the model and the clips

    def language_of(
        self, corpus_name: str, split: Split, recognizer: BaseRecognizer[Any], setting: str
    ) -> str:
        key = f"{recognizer.fingerprint}/{fingerprint(split.utterances)}"
        if key not in self.detected:
            with recognizer.visiting(self._device):
                self.detected[key] = (
                    language_beside(recognizer.language, split, recognizer, setting)
                    if recognizer.language
                    else detect_language(corpus_name, split, recognizer, setting)
                )
        return self.detected[key]


def _spoken_texts(split: Split, listener: BaseListener[Any]) -> list[str]:
    """Some of the transcripts; none if they are translations, which say nothing of the speech."""
    clips = [] if listener.translates_into else spread_evenly(split.utterances, TEXTS_READ)
    return [remove_tags(clip.text) for clip in clips]


def _hear(corpus_name: str, split: Split, listener: BaseListener[Any]) -> list[Chances]:
    max_samples = int(listener.limits.max_seconds * SAMPLE_RATE_HZ)
    waveforms = []
    for utterance in spread_evenly(split.utterances, CLIPS_HEARD):
        with suppress(AudioError):  # it is listed when training meets it
            waveforms.append(load_clip(utterance)[:max_samples])
    if not waveforms:
        raise EartuneError(f"No clip of {corpus_name} could be read. Run `eartune check` on it.")
    firsts = range(0, len(waveforms), CLIPS_AT_A_TIME)
    batches = (waveforms[first : first + CLIPS_AT_A_TIME] for first in firsts)
    return [chances for batch in batches for chances in listener.language_chances(batch)]


def _means(clips: Sequence[Chances]) -> dict[str, float]:
    return {code: sum(clip[code] for clip in clips) / len(clips) for code in clips[0]}


def _language_of_texts(texts: Sequence[str]) -> str | None:
    """The nearest of the few dozen that chardet knows, which is a guess for any other."""
    return chardet.detect(" ".join(texts).lower().encode())["language"]


def _commonest_letter(text: str) -> str:
    """Of the script that the text has most letters of. Empty if it has no letters."""
    letters = Counter(filter(str.isalpha, text))
    scripts: Counter[str] = Counter()
    for letter, count in letters.items():
        scripts[_script_of(letter)] += count
    own = (c for c, _ in letters.most_common() if _script_of(c) == scripts.most_common(1)[0][0])
    return next(own, "")


def _script_of(letter: str) -> str:
    name = unicodedata.name(letter, "another script").split()[0]
    return "CJK" if name.startswith(("CJK", "HIRAGANA", "KATAKANA")) else name.title()


def _may_write(language: str, letter: str) -> bool:
    """Whether the letter is of the language's usual script, as far as that is known."""
    if not (letter and langcodes.tag_is_valid(language)) or language == UNDETERMINED_LANGUAGE:
        return True
    script = str(langcodes.Language.get(language).maximize().script)
    names = _UNICODE_SCRIPTS.get(script, [script])
    return any(regex.match(rf"\p{{Script_Extensions={name}}}", letter) for name in names)
