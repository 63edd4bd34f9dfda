"""The tables that `eartune evaluate` prints, from the figures of its `--json`."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.table import Table

from eartune.console import make_console, printable
from eartune.scoring.totals import describe_words_heard

SPEAKERS_SHOWN = 20

Figures = Mapping[str, Any]


def print_score(score: Figures) -> None:
    if not score["words"]:
        print(describe_words_heard(score))
        for each in score.get("conditions", ())[1:]:
            print(f"{each['name']}: {describe_words_heard(each)}")
        return
    spoke = (item for item in score["speakers"].items() if item[1]["words"])
    worst_first = sorted(spoke, key=lambda item: -item[1]["wer"])
    rows = [
        [name, f"{part['utterances']:,}", f"{part['words']:,}", *_rates(part)]
        for name, part in [*worst_first[:SPEAKERS_SHOWN], (f"all of {score['split']}", score)]
    ]
    headings = ["speaker" if score["speakers"] else "", "clips", "words"]
    _print_table([*headings, "WER", "95% interval", "CER"], rows, bold_row=rows[-1])
    if conditions := score.get("conditions"):
        print()
        rows = [[each["name"], *_rates(each), f"{each['runaways']:,}"] for each in conditions]
        _print_table(["condition", "WER", "95% interval", "CER", "runaways"], rows)

    counts = ("substitutions", "deletions", "insertions", "runaways")
    notes = [", ".join(f"{name} {score[name]:,}" for name in counts)]
    notes.append(f"language {', '.join(score['languages'])}, normaliser {score['normalizer']}")
    notes += _left_out(score)
    if "lm" in score:
        notes.append(f"language model at weight {score['lm']['weight']:g}")
    if "chrf" in score:
        notes.append(f"chrF {score['chrf']:.1f}, which suits a translation better than WER does")
    if "unnormalized_wer" in score:
        notes.append(f"WER {score['unnormalized_wer']:.1%} counting case and punctuation")
    if len(worst_first) > SPEAKERS_SHOWN:
        notes.append(f"The worst {SPEAKERS_SHOWN} of {len(worst_first)} speakers; --json has all.")
    _print_notes(notes)


def print_ranking(ranking: Figures) -> None:
    models, metric = ranking["models"], ranking["metric"]
    best = models[0]
    if not best["words"]:
        for each in models:
            print(printable(f"{each['model']}: {describe_words_heard(each)}"))
        return
    rows = [
        [
            *(each["model"], f"{each[metric]:.1%}", _difference(each["difference"])),
            *(f"{each['speed']:.1f}x", f"{n / 1e6:,.0f}M" if (n := each["parameters"]) else ""),
        ]
        for each in models
    ]
    _print_table(["model", metric.upper(), "behind the best", "speed", "size"], rows, rows[0])
    if names := [each["name"] for each in best.get("conditions", ())]:
        print()
        rows = [[m["model"], *(f"{each[metric]:.1%}" for each in m["conditions"])] for m in models]
        _print_table(["model", *names], rows)

    notes = [
        f"{best['utterances']:,} {best['split']} clips, normaliser {best['normalizer']}.",
        "Differences are in points, paired, with 95% intervals; = is no clear difference.",
        "Speed is seconds of audio in a second, here. Size is in parameters.",
    ]
    looped = [f"{each['model']} on {each['runaways']:,}" for each in models if each["runaways"]]
    if looped:
        notes.append(f"Decoding looped: {', '.join(looped)}. --fallback decodes such clips again.")
    _print_notes([*notes, *_left_out(best)])


def _rates(score: Figures) -> list[str]:
    low, high = score["wer_interval"]
    interval = f"{low:.1%} to {high:.1%}" if score["utterances"] > 1 else ""
    return [f"{score['wer']:.1%}", interval, f"{score['cer']:.1%}"]


def _difference(difference: Figures | None) -> str:
    if not difference:
        return ""
    low, high = (100 * bound for bound in difference["interval"])
    tie = "" if difference["significant"] else "= "
    return f"{tie}{100 * difference['delta']:+.1f} ({low:+.1f} to {high:+.1f})"


def _left_out(score: Figures) -> list[str]:
    counts = [f"{n:,} {cause.replace('_', ' ')}" for cause, n in score.get("left_out", {}).items()]
    return [f"clips left out: {', '.join(counts)}"] if counts else []


def _print_table(
    headings: Sequence[str], rows: Sequence[list[str]], bold_row: list[str] | None = None
) -> None:
    table = Table(box=None, header_style="dim", pad_edge=False)
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(printable, row), style="bold" if row is bold_row else None)
    make_console().print(table)


def _print_notes(notes: Sequence[str]) -> None:
    make_console().print("", *map(printable, notes), sep="\n", style="dim")
