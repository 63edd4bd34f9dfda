"""The checks that need no audio."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

from eartune.corpora.checks.draft import DraftSplit
from eartune.corpora.clips import CUT_IT, MAX_CLIP_SECONDS, over_clip_limit
from eartune.corpora.fields import id_from_file
from eartune.corpora.marks import AS_WORDS, splits_clitics, times_or_markup, without_marks
from eartune.corpora.records import NO_LIMITS, Embedded, ModelLimits, Problem, Utterance

MAX_REPEATS_LISTED = 10  # of one clip; some manifests repeat clips on purpose
MIN_SHARE_OF_REPEATED_IDS = 0.2  # more than a few slips: the column is not the clips' ids
MIN_CLIP_SECONDS = 0.05
MAX_TEXT_CHARACTERS = 100_000
MAX_CHARACTERS_PER_SECOND = 35  # fast speech is about 20
# No token is shorter than a byte, but a label may gain a space or change case first.
TOKEN_BOUND_MARGIN = 8

# Control codes, the replacement character, and UTF-8 once read as Windows-1252 ("cafÃ©").
_GARBLED = re.compile("[\x00-\x1f\x7f-\x9f\ufffd]|Ã[\xa1-\xbf]|â€")


def remove_marks(draft: DraftSplit) -> None:
    """Take the corpus's own marks out of its transcripts, in whatever layout they came."""
    joins_clitics = splits_clitics(clip.text for clip in draft.clips)
    for index, clip in enumerate(draft.clips):
        names = (clip.id, id_from_file(clip.audio)) if clip.text.endswith(")") else ()
        if (text := without_marks(clip.text, names, joins_clitics)) != clip.text:
            draft.log.say("An aligner's marks, such as word(2) and it 's, are taken out.")
            draft.clips[index] = replace(clip, text=text)


def check_rows(draft: DraftSplit, limits: ModelLimits | None, literal_text: bool) -> None:
    _check_whole_recordings(draft)
    if not literal_text:
        _check_holds_only_words(draft)
    _check_copies(draft)
    _check_ids(draft)
    _check_lengths(draft, limits or NO_LIMITS)


def _check_ids(draft: DraftSplit) -> None:
    """Leave every clip with an id of its own."""
    if len({clip.id for clip in draft.clips}) == len(draft.clips):
        return
    if _ids_number_sentences(draft.clips):
        draft.log.say("Ids repeat for different audio, so clips are named after their files.")
        draft.clips[:] = [replace(c, id=id_from_file(c.audio, c.start)) for c in draft.clips]
    index_of: dict[str, int] = {}
    repeats: Counter[str] = Counter()
    for index, clip in enumerate(draft.clips):
        name = clip.id
        if name in index_of:
            first = draft.clips[index_of[name]]
            if index in draft.unusable:
                pass  # one verdict is enough
            elif not (_is_named_after_file(first) and _is_named_after_file(clip)):
                draft.reject(index, f"duplicate id {name}, first used at {first.where}")
            elif _place(first) == _place(clip) and repeats[name] < MAX_REPEATS_LISTED:
                draft.suspect(index, f"duplicate id and audio, first used at {first.where}")
            # What remains is one file name in two folders, which is nobody's mistake.
            while name in index_of:
                repeats[clip.id] += 1
                name = f"{clip.id}#{repeats[clip.id] + 1}"
            draft.clips[index] = replace(clip, id=name)
        index_of[name] = index


def _ids_number_sentences(clips: Sequence[Utterance]) -> bool:
    """Tell whether ids count sentences, which several people read or each numbers anew."""
    first_with: dict[str, Utterance] = {}
    same_texts = []
    for clip in clips:
        first = first_with.setdefault(clip.id, clip)
        if _place(first) != _place(clip) and not _is_named_after_file(clip):
            same_texts.append(first.text == clip.text)
    are_many = len(same_texts) >= MIN_SHARE_OF_REPEATED_IDS * len(clips)
    return len(same_texts) > 1 and (are_many or all(same_texts))


def _check_whole_recordings(draft: DraftSplit) -> None:
    """Different texts for the whole of one recording are segments whose times went unread."""
    clips = draft.clips
    first_with: dict[Hashable, int] = {}
    rival_of: dict[int, int] = {}  # of the first clip of each such recording
    whole = [i for i, clip in enumerate(clips) if not clip.is_segment and i not in draft.unusable]
    for index in whole:
        first = first_with.setdefault(_recording(clips[index]), index)
        if clips[first].text != clips[index].text:
            rival_of.setdefault(first, index)
    for index in whole if rival_of else ():
        if (first := first_with[_recording(clips[index])]) in rival_of:
            other = clips[rival_of[first] if clips[index].text == clips[first].text else first]
            draft.reject(
                index,
                f"this row and {other.where} each take the whole of {other.audio}, with different "
                "texts; if they are parts of it, name the columns of their times with "
                "data.columns.start and data.columns.end (--column start=NAME)",
            )


def _check_holds_only_words(draft: DraftSplit) -> None:
    code_pages = [name for name in draft.log.encodings if not name.startswith("utf")]
    for index, clip in enumerate(draft.clips):
        text = clip.text
        if index in draft.unusable or len(text) > MAX_TEXT_CHARACTERS:
            continue
        if markup := times_or_markup(text):
            draft.reject(index, f"the transcript holds times or markup: {markup!r}; {AS_WORDS}")
        elif garbled := _garbled_part(text, code_pages):
            draft.reject(
                index,
                f"the transcript holds {garbled!a}, a sign of pasted codes or of a wrong "
                f"encoding, which data.encoding (--encoding) corrects; {AS_WORDS}",
            )


def _garbled_part(text: str, code_pages: Sequence[str]) -> str | None:
    """Find control codes, or UTF-8 that was read in a code page, as where two files were joined."""
    if text.isascii() and text.isprintable():
        return None
    for name in () if text.isascii() else code_pages:
        with suppress(UnicodeError):
            if len(content := text.encode(name)) == len(text) and content.decode():
                return next(letter for letter in text if not letter.isascii())
    return found[0] if (found := _GARBLED.search(text)) else None


def _check_lengths(draft: DraftSplit, limits: ModelLimits) -> None:
    safe_bytes = limits.max_tokens - limits.count_tokens("") - TOKEN_BOUND_MARGIN

    def tokens_if_many(text: str) -> int:
        # Tokenising a million texts takes a minute, and their size in bytes clears almost all.
        return limits.count_tokens(text) if len(text.encode()) > safe_bytes else 0

    for index, clip in enumerate(draft.clips):
        if index in draft.unusable:
            continue
        seconds, characters = clip.duration, len(clip.text)
        if seconds > MAX_CLIP_SECONDS:
            draft.reject(index, over_clip_limit(seconds))
        elif seconds < MIN_CLIP_SECONDS:
            draft.reject(index, f"lasts {seconds:.3f} s, too short to hold speech")
        elif characters > MAX_TEXT_CHARACTERS:
            draft.reject(
                index, f"the transcript is over {MAX_TEXT_CHARACTERS:,} characters long; {CUT_IT}"
            )
        elif seconds > limits.max_seconds:
            draft.exceed_model(
                index,
                f"{clip.id} lasts {seconds:.1f} s, over the model's limit of "
                f"{limits.max_seconds:g} s; {CUT_IT}",
            )
        elif (tokens := tokens_if_many(clip.text)) > limits.max_tokens:
            draft.exceed_model(
                index,
                f"{clip.id} has {tokens} label tokens, over the model's limit of "
                f"{limits.max_tokens}; {CUT_IT}",
            )
        elif oddity := _oddity_of(clip.text, seconds):
            draft.suspect(index, oddity)


def _oddity_of(text: str, seconds: float) -> str | None:
    if not text:
        return "the transcript is empty, which is right only for no speech"
    if len(text) > MAX_CHARACTERS_PER_SECOND * max(seconds, 0.5):
        return f"the text is too long for its audio: {len(text)} characters in {seconds:.1f} s"
    if text[0] == text[-1] == '"' and '""' in text:
        return "the transcript has doubled quotes, as if quoted for CSV; they are kept as they are"
    return None


def _check_copies(draft: DraftSplit) -> None:
    """Name the files of one split that are copies of each other, since each counts again."""
    first_with: dict[Hashable, Utterance] = {}
    for index, clip in enumerate(draft.clips):
        if clip.digest and index not in draft.unusable:
            first = first_with.setdefault((clip.digest, clip.start, clip.channel), clip)
            if _place(first) != _place(clip):
                draft.suspect(index, f"its audio is a copy of that at {first.where}")


def check_languages(
    drafts: Sequence[DraftSplit], has_language: Callable[[str], bool], forced: str | None
) -> None:
    """Name the first clip of each language for which training would find no token."""
    seen: set[str] = set()
    for draft in drafts:
        for clip in draft.clips:
            if (language := forced or clip.language) and language not in seen:
                seen.add(language)
                if not has_language(language):
                    problem = (
                        f"the model has no token for the language {language!r}, so a run would be "
                        "refused; borrow a related language's with data.language (--language)"
                    )
                    draft.add(Problem(clip.where, problem, usable=False))


def check_speakers(drafts: Sequence[DraftSplit]) -> list[str]:
    """Mark the speakers who are in two splits, in the later one, and sum them up."""
    notes = []
    for earlier, later in combinations(drafts, 2):
        if speakers := _mark_shared_speakers(earlier, later):
            notes.append(
                f"{speakers} of the {later.name} speakers {'is' if speakers == 1 else 'are'} also "
                f"in {earlier.name}, so the scores may not hold for new voices."
            )
    return notes


def _is_named_after_file(clip: Utterance) -> bool:
    return isinstance(clip.source, Embedded) or clip.id == id_from_file(clip.audio, clip.start)


def _recording(clip: Utterance) -> Hashable:
    """The path alone where that is enough, since a million tuples are large."""
    return clip.audio if clip.source is None and clip.channel is None else _place(clip)


def _place(clip: Utterance) -> Hashable:
    cell = clip.source if isinstance(clip.source, Embedded) else None
    return clip.audio, cell, clip.start, clip.channel


def _mark_shared_speakers(earlier: DraftSplit, later: DraftSplit) -> int:
    unmarked = {clip.speaker for clip in earlier.clips} - {None}
    total = len(unmarked)
    for index, clip in enumerate(later.clips):
        if clip.speaker in unmarked:
            unmarked.remove(clip.speaker)
            later.suspect(index, f"speaker {clip.speaker} is also in {earlier.name}")
    return total - len(unmarked)
