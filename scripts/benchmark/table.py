"""The two results side by side, as Markdown."""

from collections.abc import Callable
from statistics import mean, median

from scripts.benchmark.contenders import Result


def compare(
    recipe: Result, ours: Result, matrix_rate: Callable[[bool], float], *, trained: bool
) -> str:
    """Without `trained`, the weights were random and only the steps mean anything."""
    lines = ["| | The recipe | eartune | Ratio |", "|---|---|---|---|"]

    def add_number(title: str, read: Callable[[Result], float | None], digits: int = 0) -> None:
        theirs, mine = read(recipe), read(ours)
        cells = ["never" if value is None else f"{value:,.{digits}f}" for value in (theirs, mine)]
        ratio = f"{theirs / mine:.1f}" if theirs and mine else ""
        lines.append(f"| {title} | {' | '.join(cells)} | {ratio} |")

    def add_text(title: str, read: Callable[[Result], str]) -> None:
        lines.append(f"| {title} | {read(recipe)} | {read(ours)} | |")

    add_number("Seconds per step", lambda result: _mean(result.warm_steps, "seconds"), 3)
    add_number(
        "The median step", lambda result: median(lap["seconds"] for lap in result.warm_steps), 3
    )
    add_number("GFLOP per step", lambda result: _mean(result.warm_steps, "flop") / 1e9)
    add_text("Share of the matrix rate", lambda result: _share_of(matrix_rate, result))
    add_number("Peak memory, GB", lambda result: result.peak_bytes / 1e9, 2)
    if recipe.gpu_bytes:
        add_number("Peak GPU memory, GB", lambda result: (result.gpu_bytes or 0) / 1e9, 2)
    if trained:
        best_wer = min(lap["wer"] for lap in recipe.validations)
        add_number("Seconds per validation", lambda result: _mean(result.validations, "seconds"), 1)
        add_number(
            "Seconds for the epochs and their validations",
            lambda result: sum(lap["seconds"] for lap in result.laps),
        )
        add_number(
            "Seconds to the recipe's best validation WER",
            lambda result: result.seconds_to(best_wer),
        )
        add_number("Seconds for the whole process", lambda result: result.process_seconds)
        add_text(
            "Validation WER after each epoch",
            lambda result: ", ".join(f"{lap['wer']:.1%}" for lap in result.validations),
        )
        add_text("Test WER", _test_wer)
    return "\n".join(lines)


def _mean(laps: list[dict[str, float]], key: str) -> float:
    return mean(lap[key] for lap in laps)


def _share_of(matrix_rate: Callable[[bool], float], result: Result) -> str:
    in_half = bool(result.warm_steps[0]["half"])
    ceiling = matrix_rate(in_half)
    reached = _mean(result.warm_steps, "flop") / _mean(result.warm_steps, "seconds")
    return f"{reached / ceiling:.0%} of {ceiling / 1e9:,.0f} GFLOP/s, {16 if in_half else 32}-bit"


def _test_wer(result: Result) -> str:
    low, high = result.test["wer_interval"]
    return f"{result.test['wer']:.1%} ({100 * low:.1f}–{100 * high:.1f})"
