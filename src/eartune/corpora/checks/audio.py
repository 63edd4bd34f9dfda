"""The checks that open audio: headers for durations, whole clips for damage and silence."""

import os
import random
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np

from eartune.audio.decoding import AudioError, probe_audio
from eartune.console import ShowProgress
from eartune.corpora.cache import Finding, FindingCache, file_stamp
from eartune.corpora.checks.draft import DraftSplit
from eartune.corpora.clips import audio_source, content_digest, durations_disagree, load_clip
from eartune.corpora.fields import id_from_file
from eartune.corpora.records import UNKNOWN_DURATION, Command, ShardCell, TarMember, Utterance

# Before a run. `eartune check` looks at every clip.
MAX_HEADERS_READ = 20_000  # beyond that, only a sample and the clips without a duration
SAMPLED_HEADERS = 1_000
SAMPLED_DECODES = 100
SAMPLED_STARTS = 10

QUIET_PEAK = 0.01  # -40 dB: a room in which nobody speaks
MAX_THREADS = 8
CLIPS_PER_ROUND = 128
MAY_HAVE_MOVED = "; if the audio has moved, set data.audio_root (--audio-root)"


def check_audio(
    draft: DraftSplit, every_clip: bool, blank_is_silence: bool, progress: ShowProgress
) -> None:
    _drop_times_of_origin(draft)
    _check_files(draft, every_clip, progress)
    if not blank_is_silence:
        _check_blank_transcripts(draft)


def _drop_times_of_origin(draft: DraftSplit) -> None:
    """Some manifests of clips that are already cut keep the times at which they were cut.

    The sign is that each such file lasts as long as its clip, so it can't hold it at that start.
    """
    clips = draft.clips
    late = list(islice((c for c in clips if c.start > 0 and c.source is None), SAMPLED_STARTS))
    has_own_files = len({clip.audio for clip in late}) == len(late) > 1
    try:
        are_cut = has_own_files and all(_lasts_as_long_as_its_file(clip) for clip in late)
    except AudioError:
        return  # which the other checks report
    if not (are_cut and any(durations_disagree(c.start + c.duration, c.duration) for c in late)):
        return
    draft.log.say("Each file lasts as long as its clip, so it is taken whole, whatever its start.")
    for index, clip in enumerate(clips):
        is_named_by_start = clip.id == id_from_file(clip.audio, clip.start)
        name = id_from_file(clip.audio) if is_named_by_start else clip.id
        clips[index] = replace(
            clip, id=name, start=0.0, duration=UNKNOWN_DURATION, is_segment=False
        )


def _check_files(draft: DraftSplit, every_clip: bool, progress: ShowProgress) -> None:
    """Which clips a run keeps depends on the files alone, never on what the cache holds."""
    clips = draft.clips
    candidates = [index for index in range(len(clips)) if index not in draft.unusable]
    if every_clip:
        probed, decoded, sampled = candidates, candidates, candidates
    else:
        few = len(candidates) <= MAX_HEADERS_READ
        sampled = candidates if few else _sample(candidates, SAMPLED_HEADERS)
        decoded = _sample(sampled, SAMPLED_DECODES)
        probed = sorted({*sampled, *(i for i in candidates if not clips[i].duration)})
    files = {clips[index].audio for index in probed}
    cache = FindingCache(
        draft.cache_name, lambda key, found: bool(found.fault) or key.split("\0")[0] in files
    )
    try:
        for done, index in enumerate(probed, 1):
            _check_header(draft, index, cache)
            progress(f"{draft.name}: reading headers", done, len(probed))
        if sampled:
            share_bad = sum(index in draft.unusable for index in sampled) / len(sampled)
            draft.unseen_faults = share_bad * (len(candidates) - len(probed))
        decoded = [index for index in decoded if index not in draft.unusable]
        for done, (index, fault) in enumerate(_decoding_faults(clips, decoded, cache), 1):
            if fault:
                draft.reject(index, f"{clips[index].audio}: {fault}")
            progress(f"{draft.name}: decoding", done, len(decoded))
    finally:
        cache.save()
    if not every_clip:
        _recall_faults(draft, cache)


def _check_blank_transcripts(draft: DraftSplit) -> None:
    """Beside sound, a blank is more often a cell that nobody filled in than a clip of noise.

    A split with no transcript at all is taken to be one of noises.
    """
    if not any(clip.text for clip in draft.clips):
        return
    for index, clip in enumerate(draft.clips):
        if clip.text or index in draft.unusable:
            continue
        try:
            is_loud = np.abs(load_clip(clip)).max(initial=0) > QUIET_PEAK
        except AudioError as error:
            draft.reject(index, f"{clip.audio}: {error.reason}")
            continue
        if is_loud:
            draft.reject(
                index,
                "the transcript is blank, but the audio is not silent; if nobody speaks in it, "
                "write [noise] or set data.blank_is_silence=true (--blank-is-silence)",
            )


def undecodable(clips: Sequence[Utterance]) -> dict[str, str]:
    """Decode every clip, and return what is wrong with each that fails, by its id."""
    files = {clip.audio for clip in clips}
    cache = FindingCache(min(files, default=""), lambda key, _: key.split("\0")[0] in files)
    try:
        faults = _decoding_faults(clips, range(len(clips)), cache)
        return {clips[i].id: f"{clips[i].audio}: {fault}" for i, fault in faults if fault}
    finally:
        cache.save()


def _lasts_as_long_as_its_file(clip: Utterance) -> bool:
    return not durations_disagree(probe_audio(clip.audio).seconds, clip.duration)


def _sample(indices: Sequence[int], count: int) -> list[int]:
    return sorted(random.Random(0).sample(indices, min(count, len(indices))))


def _file_key(clip: Utterance) -> str:
    cell = clip.source
    if isinstance(cell, ShardCell):
        return f"{clip.audio}\0{cell.column}:{cell.row_group}:{cell.row}"
    if isinstance(cell, TarMember):
        return f"{clip.audio}\0{cell.offset_bytes}"
    return clip.audio


def _clip_key(clip: Utterance) -> str:
    return f"{_file_key(clip)}\0{clip.start}+{clip.duration}:{clip.channel}:{bool(clip.text)}"


def _stamp(clip: Utterance) -> str:
    """A command gets no stamp, so it is never cached: nothing tells when its output changes."""
    return "" if isinstance(clip.source, Command) else file_stamp(clip.audio)


def _check_header(draft: DraftSplit, index: int, cache: FindingCache) -> None:
    clip = draft.clips[index]
    key, stamp = _file_key(clip), _stamp(clip)
    found = cache.findings.get(key)
    if found is None or found.stamp != stamp:
        found = _probe(clip, stamp)
        cache.put(key, found)
    available_seconds = round(found.seconds - clip.start, 6)
    if found.fault:
        hint = "" if stamp or clip.source else MAY_HAVE_MOVED
        draft.reject(index, f"{clip.audio}: {found.fault}{hint}")
        return
    draft.clips[index] = clip = replace(clip, digest=found.digest)
    if available_seconds <= 0:
        draft.reject(
            index,
            f"starts at {clip.start:g} s, but {clip.audio} lasts {found.seconds:.2f} s; "
            "times must be in seconds",
        )
    elif not clip.duration:
        draft.clips[index] = replace(clip, duration=available_seconds)
    elif not durations_disagree(available_seconds, clip.duration):
        return
    elif not clip.is_segment:
        draft.clips[index] = replace(clip, duration=available_seconds)
        draft.suspect(
            index,
            f"the manifest gives a duration of {clip.duration:g} s, but {clip.audio} lasts "
            f"{found.seconds:.2f} s; the file's is used",
        )
    elif available_seconds < clip.duration:
        draft.reject(
            index,
            f"ends at {clip.start + clip.duration:g} s, but {clip.audio} lasts "
            f"{found.seconds:.2f} s; it is truncated, or the times are not in seconds",
        )


def _probe(clip: Utterance, stamp: str) -> Finding:
    try:
        source = audio_source(clip)
        header = probe_audio(source)
        if header.truncated:
            return Finding(stamp, fault=f"the file is truncated after {header.seconds:.2f} s")
        return Finding(stamp, header.seconds, content_digest(source))
    except AudioError as error:
        return Finding(stamp, fault=error.reason)


def _decoding_faults(
    clips: Sequence[Utterance], indices: Sequence[int], cache: FindingCache
) -> Iterator[tuple[int, str]]:
    """Yield each index with its clip's fault, if any. Threads help: decoders release the GIL."""

    def decode(clip: Utterance) -> Finding:
        stamp = _stamp(clip)
        if found := cache.get(_clip_key(clip), stamp):
            return found
        try:
            load_clip(clip)
        except AudioError as error:
            return Finding(stamp, fault=error.reason)
        return Finding(stamp)

    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as pool:
        for first in range(0, len(indices), CLIPS_PER_ROUND):
            batch = indices[first : first + CLIPS_PER_ROUND]
            findings = pool.map(decode, (clips[index] for index in batch))
            for index, found in zip(batch, findings, strict=True):
                cache.put(_clip_key(clips[index]), found)
                yield index, found.fault


def _recall_faults(draft: DraftSplit, cache: FindingCache) -> None:
    """List what an earlier `eartune check` found outside the sample.

    These clips stay in the split, and `load_clip` refuses them when they are met. Otherwise
    checking a corpus would change the order of the data under a run that is yet to resume.
    """
    files = {key.split("\0")[0] for key, found in cache.findings.items() if found.fault}
    for index, clip in enumerate(draft.clips):
        if clip.audio in files and index not in draft.unusable:
            stamp = _stamp(clip)
            for key in (_file_key(clip), _clip_key(clip)):
                if (found := cache.get(key, stamp)) and found.fault:
                    draft.foresee(index, f"{clip.audio}: {found.fault}")
                    break
