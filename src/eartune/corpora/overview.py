"""A checked corpus in words and tables, as plain text."""

import bisect
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePath

from eartune.console import printable
from eartune.corpora.records import Corpus, Problem, Utterance
from eartune.corpora.split_figures import figures_by_split, figures_of_clips

HISTOGRAM_EDGES_SECONDS = (1, 2, 4, 6, 8, 10, 15, 20, 30, 60)
HISTOGRAM_WIDTH = 40
PROBLEMS_SHOWN_PER_KIND = 5
MAX_PROBLEMS_SHOWN = 30
STATEMENTS_SHOWN = 8
LABEL_CHARACTERS_SHOWN = 200
SHARE_COLUMNS = {
    "top speaker": ("top_speaker_share", "the share of the audio that one speaker has"),
    "unseen words": ("unseen_word_share", "the share of the words that training lacks"),
    "seen texts": ("shared_sentence_share", "the share of the clips whose sentence training has"),
}

# What differs between two problems of one kind: paths, ids, numbers, and all from a quotation on.
_PARTICULARS = re.compile(r"\S*[\d/]\S*| '.*")


def describe_problem(problem: Problem) -> str:
    verdict = "suspicious" if problem.usable else "unusable"
    return f"{problem.where}: {verdict}: {problem.problem}"


def describe_reading(corpus: Corpus, examples: Sequence[tuple[Utterance, str]]) -> list[str]:
    """Lines that say how the files were understood, and show some clips with their labels."""
    splits_by_reading = defaultdict(list)
    for split in corpus.splits:
        splits_by_reading[split.layout, tuple(split.reading)].append(split.name)
    lines = []
    for (layout, statements), names in splits_by_reading.items():
        lines.append(f"{', '.join(names)}: read as {layout}.")
        lines += [f"  {statement}" for statement in statements[:STATEMENTS_SHOWN]]
        if len(statements) > STATEMENTS_SHOWN:
            lines.append(f"  ... and {len(statements) - STATEMENTS_SHOWN:,} more of the kind.")
    if examples:
        lines.append("Some clips, as they will be trained on:")
    for clip, label in examples:
        end = clip.start + clip.duration
        facts = [
            PurePath(clip.audio).name,
            f"{clip.start:.2f} to {end:.2f} s" if clip.is_segment else f"{clip.duration:.2f} s",
            "" if clip.channel is None else f"channel {chr(ord('A') + clip.channel)}",
            "model-labelled" if clip.model_labelled else "",
            f"speaker {clip.speaker[:20]}" if clip.speaker else "",
            f"language {clip.language[:20]}" if clip.language else "",
        ]
        cut = label[:LABEL_CHARACTERS_SHOWN] + "..." * (len(label) > LABEL_CHARACTERS_SHOWN)
        lines += [printable(f"  {', '.join(filter(None, facts))}"), printable(f'    "{cut}"')]
    return lines


def describe_corpus(
    corpus: Corpus,
    root: str,
    every_problem: bool = False,
    examples: Sequence[tuple[Utterance, str]] = (),
) -> str:
    clips = [clip for split in corpus.splits for clip in split.utterances]
    problems = [problem for split in corpus.splits for problem in split.problems]
    paragraphs = [
        [printable(root)],
        tabulate_splits(corpus),
        describe_reading(corpus, examples),
        _histogram(clips),
        _problem_list(problems, every_problem),
        list(corpus.notes),
        [_verdict(len(clips), problems)],
    ]
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)


def tabulate_splits(corpus: Corpus) -> list[str]:
    """The lines of a table of the splits. A column that none of them has is left out."""
    figures = figures_by_split(corpus)
    if len(figures) > 1:
        figures["all"] = figures_of_clips(
            [clip for split in corpus.splits for clip in split.utterances]
        )
    columns = {
        "usable clips": [f"{each.utterances:,}" for each in figures.values()],
        "audio": [_span(each.seconds) for each in figures.values()],
        "speakers": [
            f"{each.speakers:,}" if each.speakers else "unknown" for each in figures.values()
        ],
    }
    notes = []
    for heading, (field, meaning) in SHARE_COLUMNS.items():
        shares = [getattr(each, field) for each in figures.values()]
        if any(share is not None for share in shares):
            columns[heading] = ["" if share is None else f"{share:.1%}" for share in shares]
            notes.append(f"  {heading}: {meaning}")
    lines = [f"{name:<5}" for name in ("split", *figures)]
    for heading, cells in columns.items():
        width = max(map(len, (heading, *cells)))
        lines = [f"{a}  {b:>{width}}" for a, b in zip(lines, (heading, *cells), strict=True)]
    return [*map(str.rstrip, lines), *notes]


def _span(seconds: float) -> str:
    if seconds >= 3600:
        return f"{seconds / 3600:,.2f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 60 else f"{seconds:.1f} s"


def _histogram(clips: Sequence[Utterance]) -> list[str]:
    edges = HISTOGRAM_EDGES_SECONDS
    counts = Counter(bisect.bisect_left(edges, clip.duration) for clip in clips)
    if not counts:
        return []
    lines = [f"{'length':>9} {'clips':>9}"]
    for index in range(min(counts), max(counts) + 1):
        low = edges[index - 1] if index else 0
        label = f"{low}-{edges[index]} s" if index < len(edges) else f"over {low} s"
        bar = "#" * math.ceil(HISTOGRAM_WIDTH * counts[index] / max(counts.values()))
        lines.append(f"{label:>9} {counts[index]:>9,}  {bar}".rstrip())
    return lines


def _problem_list(problems: Sequence[Problem], every_problem: bool) -> list[str]:
    """List the unusable first, and few of each kind, so that a common fault hides no rare one."""
    lines: list[str] = []
    seen: Counter[str] = Counter()
    for problem in sorted(problems, key=lambda problem: problem.usable):
        kind = _PARTICULARS.sub("", problem.problem)
        seen[kind] += 1
        has_room = seen[kind] <= PROBLEMS_SHOWN_PER_KIND and len(lines) < MAX_PROBLEMS_SHOWN
        if every_problem or has_room:
            lines.append(describe_problem(problem))
    if len(lines) < len(problems):
        lines.append(f"... and {len(problems) - len(lines):,} more; --all shows them.")
    return lines


def _verdict(usable_clips: int, problems: Sequence[Problem]) -> str:
    if not problems:
        return "No problems found."
    unusable = sum(not problem.usable for problem in problems)
    verdict = (
        f"{usable_clips:,} usable, {unusable:,} unusable; "
        f"{len(problems) - unusable:,} suspicious but kept."
    )
    if unusable:
        verdict += (
            "\nTraining skips unusable clips, up to data.max_bad_share of them. In validation or "
            "test\nthey are refused, unless you set data.skip_unusable=true."
        )
    return verdict
