"""An analysis as cells of text, for the terminal and the page."""

from eartune.report.analysis import Analysis, Group
from eartune.report.table_formats import TextTable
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
    if analysis.rate == "cer":
        notes.append("This script has no spaces between words, so the rates are CER.")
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
    return [first, "clips", *(f"{name} {analysis.rate.upper()}" for name in names), *changes]


def _row(analysis: Analysis, name: str, group: Group) -> list[str]:
    clips = group.scores[0].utterances
    cells, has_interval = [name, f"{clips:,}"], clips > 1  # one clip resamples to itself
    if not group.scores[0].words:
        heard = [f"{s.insertions:,} words in {s.clips_with_errors:,} clips" for s in group.scores]
        return [*cells, *heard, *["-"] * len(group.differences)]
    for score in group.scores:
        low, high = (100 * bound for bound in score.wer_interval)
        wer = f"{score.wer:.1%}" + (f" ({low:.0f}–{high:.0f})" if has_interval else "")
        cells.append(wer if analysis.rate == "wer" else f"{score.cer:.1%}")
    for change in group.differences:
        low, high = (100 * bound for bound in change.interval)
        interval = f" ({low:+.0f} to {high:+.0f})" if has_interval else ""
        cell = f"{100 * change.delta:+.1f}{interval}{'*' if change.significant else ' '}"
        if others := change.without_loops:
            cell += f" {100 * others.delta:+.1f} without loops"
        cells.append(cell)
    return cells
