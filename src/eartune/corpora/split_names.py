"""What the name of a file or folder says about its split."""

import re
from pathlib import PurePath

SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "devel", "development"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
}
_FILLER_WORDS = frozenset(("manifest", "metadata", "data", "set", "cuts", "filelist"))


def split_of(relative: PurePath) -> str | None:
    """By the innermost name that mentions one: train.tsv, dev-clean, cuts_test.jsonl.gz."""
    for part in reversed(relative.parts):
        for word in re.findall(r"[a-z]+", part.lower()):
            if word in SPLIT_OF_WORD:
                return SPLIT_OF_WORD[word]
    return None


def is_plain_name(name: str) -> bool:
    """True for train.jsonl and metadata.csv, but not for train_log.csv or train-00001."""
    words = re.findall(r"[^\W_]+", name.lower().partition(".")[0])
    return bool(words) and all(word in SPLIT_OF_WORD or word in _FILLER_WORDS for word in words)
