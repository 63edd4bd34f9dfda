"""An analysis as cells of text, for the terminal and the page."""

import unicodedata

from eartune.report.analysis import Analysis, Group
from eartune.report.table_formats import TextTable
from eartune.scoring.metrics import format_metric, in_points, metric_title
from eartune.scoring.terms import TermCounts, total_of
from eartune.scoring.totals import describe_loops

TERMS_SHOWN = 15


def tabulate_overall(analysis: Analysis) -> TextTable:
    notes = [f"In brackets, 95% intervals. Normaliser: {analysis.overall.scores[0].normalizer}."]
    if len(analysis.systems) > 1:
        notes.append("A change is paired with the first, in points; * is significant.")
    for name, change in zip(_names(analysis)[1:], analysis.overall.differences, strict=True):
        if loops := describe_loops(change.to_json(), analysis.rate):
            notes.append(loops if len(analysis.systems) == 2 else f"{name}: {loops}")
    notes += [
        f"{short} is {name}"
        for short, name in zip(_names(analysis), analysis.systems, strict=True)
        if short != name
    ]
    return TextTable(_headings(analysis, ""), [_row(analysis, "all", analysis.overall)], notes)


def tabulate_breakdowns(analysis: Analysis) -> dict[str, TextTable]:
    return {
        column: TextTable(
            _headings(analysis, column), [_row(analysis, *each) for each in groups.items()]
        )
        for column, groups in analysis.by.items()
    }


def tabulate_edits(analysis: Analysis) -> TextTable:
    """What each system's word errors are made of."""
    kinds = ("substitutions", "deletions", "insertions")
    rows = [
        [name, f"{score.words:,}", *(f"{getattr(score, kind):,}" for kind in kinds)]
        for name, score in zip(_names(analysis), analysis.overall.scores, strict=True)
    ]
    return TextTable(["", "words", *kinds], rows)


def tabulate_confusions(analysis: Analysis) -> dict[str, TextTable]:
    """The last system's commonest, by `word` and by `character`."""

    def shown(text: str) -> str:
        is_mark = text and unicodedata.category(text[0]).startswith("M")  # it needs a letter
        return {"": "(nothing)", " ": "(space)"}.get(text, f"◌{text}" if is_mark else text)

    found = {"word": analysis.confusions.words, "character": analysis.confusions.characters}
    return {
        unit: TextTable(
            [f"{unit} said", "heard", *_names(analysis)],
            [[shown(e.said), shown(e.heard), *(f"{n:,}" for n in counts)] for e, counts in edits],
        )
        for unit, edits in found.items()
        if edits
    }


def describe_examples(analysis: Analysis) -> list[str]:
    """The last system's worst clips, in lines with each wrong word as `[said>heard]`."""
    lines = []
    for clip, edits in analysis.confusions.examples:
        words = (e.said if e.kind == "equal" else f"[{e.said}>{e.heard}]" for e in edits)
        lines += [f"{clip.id}: {clip.word_errors} wrong in {clip.words}", f"  {' '.join(words)}"]
    return lines and ["The worst clips, with each error as [said>heard]:", *lines]


def tabulate_terms(analysis: Analysis) -> TextTable:
    """All terms together, and then those that the last system gets wrong most often."""

    def row(name: str, counts: list[TermCounts]) -> list[str]:
        shares = (share for count in counts for share in (count.recall, count.precision))
        return [name, f"{counts[0].said:,}", *("-" if s is None else f"{s:.0%}" for s in shares)]

    last = analysis.terms[-1]
    met = [
        term for term in last if any(own[term].said or own[term].written for own in analysis.terms)
    ]
    met.sort(key=lambda term: 2 * last[term].found - last[term].said - last[term].written)
    rows = [row("all terms", [total_of(list(own.values())) for own in analysis.terms])]
    rows += [row(term, [own[term] for own in analysis.terms]) for term in met[:TERMS_SHOWN]]
    headings = [
        f"{name} {figure}".strip()
        for name in _names(analysis)
        for figure in ("recall", "precision")
    ]
    notes = (
        [f"The worst {TERMS_SHOWN} of {len(met):,}; --json has all."]
        if len(met) > TERMS_SHOWN
        else []
    )
    return TextTable(["term", "said", *headings], rows, notes)


def _names(analysis: Analysis) -> list[str]:
    """Short enough for a heading."""
    if list(analysis.systems) == ["before", "after"]:
        return ["before", "after"]
    return [f"#{number}" for number in range(1, len(analysis.systems) + 1)]


def _headings(analysis: Analysis, first: str) -> list[str]:
    names = _names(analysis)
    changes = ["change" if len(names) == 2 else f"change in {name}" for name in names[1:]]
    return [first, "clips", *(f"{name} {metric_title(analysis.rate)}" for name in names), *changes]


def _row(analysis: Analysis, name: str, group: Group) -> list[str]:
    clips = group.scores[0].utterances
    cells, has_interval = [name, f"{clips:,}"], clips > 1  # one clip resamples to itself
    if not group.scores[0].words:
        heard = [f"{s.insertions:,} words in {s.clips_with_errors:,} clips" for s in group.scores]
        return [*cells, *heard, *["-"] * len(group.differences)]
    for each in group.estimates:
        low, high = (in_points(analysis.rate, bound) for bound in each.interval)
        interval = f" ({low:.0f}–{high:.0f})" if has_interval else ""
        cells.append(format_metric(analysis.rate, each.value) + interval)
    for change in group.differences:
        delta, low, high = (in_points(analysis.rate, v) for v in (change.delta, *change.interval))
        interval = f" ({low:+.0f} to {high:+.0f})" if has_interval else ""
        cell = f"{delta:+.1f}{interval}{'*' if change.significant else ' '}"
        if others := change.without_loops:
            cell += f" {100 * others.delta:+.1f} without loops"
        cells.append(cell)
    return cells
