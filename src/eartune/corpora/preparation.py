"""From paths to checked splits: what a run calls before its first step."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from eartune.console import ShowProgress, printable, printable_errors
from eartune.corpora.cache import collector_paused
from eartune.corpora.checks.audio import check_audio
from eartune.corpora.checks.draft import DraftSplit
from eartune.corpora.checks.manifest import (
    check_languages,
    check_rows,
    check_speakers,
    remove_marks,
)
from eartune.corpora.checks.unread_files import note_unread_files
from eartune.corpora.detection import Manifest
from eartune.corpora.discovery import find_splits
from eartune.corpora.records import Corpus, Entry, ModelLimits, ReadOptions, Split, Utterance
from eartune.corpora.split_names import split_of
from eartune.corpora.splitting import keep_apart, list_problems
from eartune.errors import EartuneError

PathLike: TypeAlias = str | os.PathLike[str]
DEFAULT_OPTIONS = ReadOptions()
ANY_BUT_ALL = math.nextafter(1, 0)  # as a share of unusable clips
# Which split to take from a folder that was named for one role but holds several.
PREFERRED_SPLITS = {"train": ("train",), "val": ("val", "test"), "test": ("test", "val")}


def list_corpus(
    root: PathLike | None = None,
    train: PathLike | None = None,
    val: PathLike | None = None,
    test: PathLike | None = None,
    *,
    options: ReadOptions = DEFAULT_OPTIONS,
    limits: ModelLimits | None = None,
    max_bad_share: float = 0.1,
) -> Corpus:
    """Read and check the splits found under `root`; `train`, `val` and `test` override them.

    Training keeps only usable clips. The others keep every clip, for `scorable` to judge.
    """
    named = {"train": train, "val": val, "test": test}
    if root is None and all(path is None for path in named.values()):
        raise EartuneError("No corpus was given. Set data.root, or data.train and data.val.")
    found, notes = ({}, []) if root is None else find_splits(_as_path(root), options)
    for role, path in named.items():
        if path is not None:
            found[role] = _manifests_for(role, _as_path(path), options)
    drafts = [_checked(role, found[role], options, limits) for role in named if role in found]
    notes += check_speakers(drafts)
    if root is not None:
        notes += note_unread_files(_as_path(root), drafts, notes)
    splits = {}
    for draft in drafts:
        may_skip = max_bad_share if draft.name == "train" else None
        splits[draft.name] = _accepted(draft, found[draft.name], may_skip)
    return _corpus(splits, notes)


def prepare_evaluation(
    path: PathLike, split: str | None = None, options: ReadOptions = DEFAULT_OPTIONS
) -> Split:
    """The named split; else test, val or train, whichever comes first. No clip is dropped:
    `scorable` judges those that are then to be scored.
    """
    found, _ = find_splits(_as_path(path), options)
    name = split or next(name for name in ("test", "val", "train") if name in found)
    if name not in found:
        raise EartuneError(f"{path} has no {name} split. It has: {', '.join(found)}.")
    draft = _checked(name, found[name], options, None)
    return _accepted(draft, found[name], max_bad_share=None)


def check_corpus(
    root: PathLike,
    options: ReadOptions = DEFAULT_OPTIONS,
    limits: ModelLimits | None = None,
    progress: ShowProgress = lambda *_: None,
) -> Corpus:
    """Decode every clip. Each split keeps only its usable clips, however few they are."""
    found, notes = find_splits(_as_path(root), options)
    drafts = [
        _checked(name, manifests, options, limits, every_clip=True, progress=progress)
        for name, manifests in found.items()
    ]
    if limits and limits.has_language:
        check_languages(drafts, limits.has_language, options.language)
    notes += check_speakers(drafts)
    notes += note_unread_files(_as_path(root), drafts, notes)
    corpus = _corpus({draft.name: draft.finish(only_usable=True) for draft in drafts}, notes)
    return keep_apart([corpus])[0]


def read_unchecked(
    root: PathLike, options: ReadOptions = DEFAULT_OPTIONS
) -> dict[str, list[Entry]]:
    """Each split's entries as its reader gives them: no audio is opened, and no limit applies."""
    found, _ = find_splits(_as_path(root), options)
    with printable_errors():
        return {
            name: [item for manifest in manifests for item in manifest.read(options)]
            for name, manifests in found.items()
        }


def _as_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path raises for an unknown ~name)


def _corpus(splits: Mapping[str, Split], notes: Sequence[str]) -> Corpus:
    shown = [printable(note) for note in notes]
    return Corpus(splits.get("train"), splits.get("val"), splits.get("test"), shown)


def _manifests_for(role: str, path: Path, options: ReadOptions) -> list[Manifest]:
    found, _ = find_splits(path, options, by_paths=os.path.isdir(path))  # noqa: PTH112
    if len(found) == 1:
        return next(iter(found.values()))
    for name in PREFERRED_SPLITS[role]:
        if name in found:
            return found[name]
    raise EartuneError(
        f"{path} has the splits {' and '.join(found)}, but none for {role}. Give the path of one."
    )


@printable_errors()
@collector_paused()
def _checked(
    name: str,
    manifests: Sequence[Manifest],
    options: ReadOptions,
    limits: ModelLimits | None,
    every_clip: bool = False,
    progress: ShowProgress = lambda *_: None,
) -> DraftSplit:
    layouts = ", ".join(dict.fromkeys(manifest.layout for manifest in manifests))
    draft = DraftSplit(name, layouts, cache_name=str(manifests[0].path.resolve()))
    for manifest in manifests:
        for item in manifest.read(replace(options, log=draft.log)):
            draft.add(item)
            if isinstance(item, Utterance) and item.split and manifest.rows is None:
                _check_split_of_row(draft, item.split)
    if not draft.clips and not draft.lost_rows:
        raise EartuneError(f"{manifests[0].path} lists no clips.")
    if not options.literal_text:
        remove_marks(draft)
    check_audio(draft, every_clip, options.blank_is_silence, progress)
    check_rows(draft, limits, options.literal_text)
    return draft


def _check_split_of_row(draft: DraftSplit, written: str) -> None:
    """Reject the latest row if it is marked as held out, but its table was not divided."""
    if draft.name == "train" and split_of(Path(written)) not in (None, "train"):
        draft.reject(
            len(draft.clips) - 1,
            f"it is marked {written!r}, so it must not be trained on; give the first row a split "
            "too, or set data.columns.split=none (--column split=none)",
        )


def _accepted(
    draft: DraftSplit, manifests: Sequence[Manifest], max_bad_share: float | None
) -> Split:
    """Finish a split, or refuse it if too much is unusable. With no share, it is for scoring."""
    for_training = max_bad_share is not None
    split = draft.finish(only_usable=for_training)
    if not for_training and (clip := next((c for c in split.utterances if c.model_labelled), None)):
        raise EartuneError(
            f"{printable(clip.where)} is model-labelled, so a score on it would only measure "
            "agreement with that model. Such clips only train: add them with +data.extra.NAME.root."
        )
    share = draft.bad_share(for_training)
    if split.utterances and share <= (ANY_BUT_ALL if max_bad_share is None else max_bad_share):
        return split
    examples = list_problems([problem for problem in split.problems if not problem.usable])
    place = os.path.commonpath([manifest.path for manifest in manifests]) or "."
    advice = f"`eartune check {printable(place)}` lists every problem."
    if not split.utterances or share >= 1:
        raise EartuneError(f"No clip of the {draft.name} split is usable:{examples}\n{advice}")
    raise EartuneError(
        f"{share:.1%} of the {draft.name} split is unusable, more than data.max_bad_share="
        f"{max_bad_share:g} allows:{examples}\n{advice} Mend them, or raise the limit."
    )
