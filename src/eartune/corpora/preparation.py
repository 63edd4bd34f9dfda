"""From paths to checked splits: what a run calls before its first step."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from eartune.console import printable, printable_errors
from eartune.corpora.audio_checks import (
    Progress,
    check_audio,
    check_blank_transcripts,
    drop_times_of_origin,
)
from eartune.corpora.cache import collector_paused
from eartune.corpora.detection import Manifest
from eartune.corpora.discovery import find_splits
from eartune.corpora.draft import DraftSplit
from eartune.corpora.layouts import READERS
from eartune.corpora.manifest_checks import (
    check_copies,
    check_ids,
    check_lengths,
    check_speakers,
    check_whole_recordings,
)
from eartune.corpora.records import (
    Command,
    Corpus,
    ModelLimits,
    Problem,
    ReadOptions,
    Split,
    Utterance,
)
from eartune.corpora.split_names import split_of
from eartune.corpora.splitting import ListedCorpus, keep_apart, list_problems, settle_splits
from eartune.corpora.text_files import ASSUMPTION, log_problem
from eartune.corpora.unread_files import note_unread_files
from eartune.errors import EartuneError

PathLike: TypeAlias = str | os.PathLike[str]
DEFAULT_OPTIONS = ReadOptions()
ANY_BUT_ALL = math.nextafter(1, 0)  # as a share of unusable clips
# Found in the problems that say a corpus may have been misread, each of which names an option.
MISREADING_SIGNS = (ASSUMPTION, "times or markup", "data.columns.", "may be a translation")
# Which split to take from a folder that was named for one role but holds several.
PREFERRED_SPLITS = {"train": ("train",), "val": ("val", "test"), "test": ("test", "val")}


def prepare_corpus(
    root: PathLike | None = None,
    train: PathLike | None = None,
    val: PathLike | None = None,
    test: PathLike | None = None,
    *,
    options: ReadOptions = DEFAULT_OPTIONS,
    limits: ModelLimits | None = None,
    max_bad_share: float = 0.1,
    hold_out_seed: int | None = 0,
) -> Corpus:
    """The splits of one corpus, as a run on it alone would use them."""
    corpus = list_corpus(
        root, train, val, test, options=options, limits=limits, max_bad_share=max_bad_share
    )
    return settle_splits([ListedCorpus(corpus, hold_out_seed, {}, options.skip_unusable)])[0]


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
    splits = {
        draft.name: _accepted(
            draft, found[draft.name], max_bad_share if draft.name == "train" else None
        )
        for draft in drafts
    }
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
    # An evaluation lists no problems, but misread references would spoil its score unnoticed.
    for sign in MISREADING_SIGNS:
        if doubt := next((p for p in draft.problems if p.usable and sign in p.problem), None):
            log_problem(doubt)
    return _accepted(draft, found[name], max_bad_share=None)


def check_corpus(
    root: PathLike,
    options: ReadOptions = DEFAULT_OPTIONS,
    limits: ModelLimits | None = None,
    progress: Progress | None = None,
) -> Corpus:
    """Decode every clip. Each split keeps only its usable clips, however few they are."""
    found, notes = find_splits(_as_path(root), options)
    drafts = [
        _checked(name, manifests, options, limits, every_clip=True, progress=progress)
        for name, manifests in found.items()
    ]
    notes += check_speakers(drafts)
    notes += note_unread_files(_as_path(root), drafts, notes)
    corpus = _corpus({draft.name: draft.finish(only_usable=True) for draft in drafts}, notes)
    return keep_apart([corpus])[0]


def read_unchecked(
    root: PathLike, options: ReadOptions = DEFAULT_OPTIONS
) -> dict[str, list[Utterance | Problem]]:
    """Each split's entries as its reader gives them: no audio is opened, and no limit applies."""
    found, _ = find_splits(_as_path(root), options)
    with printable_errors():
        return {
            name: [item for manifest in manifests for item in _read(manifest, options)]
            for name, manifests in found.items()
        }


def fingerprint(utterances: Iterable[Utterance]) -> str:
    """Changes with the clips, their order or their texts, but not when the corpus is moved."""
    digest = hashlib.sha256()
    for clip in utterances:
        line = f"{clip.id}\0{clip.text}\0{clip.start:.3f}\0{clip.duration:.3f}\n"
        digest.update(line.encode(errors="replace"))
    return digest.hexdigest()[:16]


def audio_fingerprint(utterances: Iterable[Utterance]) -> str:
    """Changes when an audio file is replaced: any that was opened before the run."""
    # A command may add random dither.
    digests = (clip.digest for clip in utterances if not isinstance(clip.source, Command))
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:16]


def _as_path(path: PathLike) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path raises for an unknown ~name)


def _corpus(splits: Mapping[str, Split], notes: Sequence[str]) -> Corpus:
    shown = [printable(note) for note in notes]
    return Corpus(splits.get("train"), splits.get("val"), splits.get("test"), shown)


def _manifests_for(role: str, path: Path, options: ReadOptions) -> list[Manifest]:
    found, _ = find_splits(path, options)
    if len(found) == 1:
        return next(iter(found.values()))
    for name in PREFERRED_SPLITS[role]:
        if name in found:
            return found[name]
    raise EartuneError(
        f"{path} has the splits {' and '.join(found)}, but none for {role}. Give the path of one."
    )


def _read(manifest: Manifest, options: ReadOptions) -> Iterator[Utterance | Problem]:
    options.log.files.add(str(manifest.path))
    if manifest.rows is not None:
        options.log.statements.update(dict.fromkeys(manifest.reading))
        yield from manifest.rows
        return
    for item in READERS[manifest.layout](manifest.path, options):
        if manifest.speaker and isinstance(item, Utterance) and not item.speaker:
            yield replace(item, speaker=manifest.speaker)
        else:
            yield item


@printable_errors()
@collector_paused()
def _checked(
    name: str,
    manifests: Sequence[Manifest],
    options: ReadOptions,
    limits: ModelLimits | None,
    every_clip: bool = False,
    progress: Progress | None = None,
) -> DraftSplit:
    layouts = ", ".join(dict.fromkeys(manifest.layout for manifest in manifests))
    draft = DraftSplit(name, layouts, cache_name=str(manifests[0].path.resolve()))
    for manifest in manifests:
        for item in _read(manifest, replace(options, log=draft.log)):
            draft.add(item)
            if isinstance(item, Utterance) and item.split and manifest.rows is None:
                _check_split_of_row(draft, item.split)
    if not draft.clips and not draft.lost_rows:
        raise EartuneError(f"{manifests[0].path} lists no clips.")
    drop_times_of_origin(draft)
    check_audio(draft, every_clip, progress)
    if not options.blank_is_silence:
        check_blank_transcripts(draft)
    check_whole_recordings(draft)
    check_copies(draft)
    check_ids(draft)
    check_lengths(draft, limits)
    return draft


def _check_split_of_row(draft: DraftSplit, written: str) -> None:
    """For the latest row, of a manifest that was not divided by its column of splits."""
    if draft.name == "train" and split_of(Path(written)) not in (None, "train"):
        draft.reject(
            len(draft.clips) - 1,
            f"it is marked {written!r}, so it must not be trained on; give the first row a split "
            "too, or set data.columns.split=none (--column split=none)",
        )


def _accepted(
    draft: DraftSplit, manifests: Sequence[Manifest], max_bad_share: float | None
) -> Split:
    """Training gives the share that it may skip. With None, the split is for scoring."""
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
