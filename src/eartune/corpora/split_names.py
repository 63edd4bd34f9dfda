"""What the name of a file or folder says about its split."""

import re
from collections.abc import Container
from pathlib import PurePath

SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training", "trn"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "devel", "development", "vld"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "heldout"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
}
_FILLER_WORDS = frozenset(("manifest", "metadata", "data", "set", "cuts", "filelist"))
# Val and Dev are also people. Beside one of these words, they are splits.
_GIVEN_NAMES = frozenset(("val", "dev"))
_CORPUS_WORDS = _FILLER_WORDS | {
    *("split", "subset", "part", "clean", "other", "corpus", "dataset", "list", "labels"),
    *("audio", "wav", "wavs", "clips", "files", "recordings", "speech", "transcripts"),
}


def split_of(relative: PurePath) -> str | None:
    """By the innermost name that mentions one: train.tsv, dev-clean, cuts_test.jsonl.gz."""
    for part in reversed(relative.parts):
        if _is_full_name(part):
            continue
        for word in re.findall(r"[a-z]+", part.lower().removesuffix(".trn")):
            if word in SPLIT_OF_WORD:
                return SPLIT_OF_WORD[word]
    return None


def meaning_of_eval(present: Container[str | None]) -> str:
    """A split called eval is whichever of val and test is missing from those `present`."""
    return "val" if "test" in present and "val" not in present else "test"


def may_name_a_person(name: str) -> bool:
    """True for Val and val_smith, but not for val, dev-clean or dev_2023."""
    words = _words(name)
    split_words = {word.lower() for word in words} & SPLIT_OF_WORD.keys()
    others = {word.lower() for word in words} - split_words
    if not split_words or not split_words <= _GIVEN_NAMES or others & _CORPUS_WORDS:
        return False
    return bool(others) or words[0].istitle()


def _is_full_name(name: str) -> bool:
    """Tell whether the name is surely a person's, as Val Smith and Dev_Patel are."""
    words = _words(name)
    return len(words) > 1 and all(map(str.istitle, words)) and may_name_a_person(name)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(\.[A-Za-z]{2,8})+$", "", name))


def is_plain_name(name: str) -> bool:
    """True for train.jsonl and metadata.csv, but not for train_log.csv or train-00001."""
    words = re.findall(r"[^\W_]+", name.lower().partition(".")[0])
    return bool(words) and all(word in SPLIT_OF_WORD or word in _FILLER_WORDS for word in words)
