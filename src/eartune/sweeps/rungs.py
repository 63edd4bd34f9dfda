"""What a run showed at each rung. Its folder keeps that, so a rerun decides as the first did."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean

from eartune.report.ties import Validation
from eartune.runs import FORMAT, RunFolder, Summary
from eartune.runs.atomic import write_json
from eartune.runs.migration import read_stored_json
from eartune.scoring import ScoredClip
from eartune.scoring.metrics import loss_sign

RUNG_GROWTH = 2  # each rung is after so many times the epochs of the one before


@dataclass(frozen=True)
class Trend:
    """A figure's best value so far, and what it would gain by the next rung at its present pace."""

    best: float = math.inf
    gain_ahead: float | None = None  # unknown until it has been measured twice
    base: float = math.inf  # the base model's, if it was scored

    @classmethod
    def of(cls, curves: Sequence[Mapping[float, float]], epochs: int) -> "Trend":
        """The mean of the seeds' curves, which are by epoch. Epoch 0 is the base model."""
        trained = [[c[epoch] for epoch in c if 0 < epoch <= epochs] for c in curves]
        gains = [gain for curve in curves if (gain := _gain_ahead(curve, epochs)) is not None]
        best = fmean(min(figures, default=math.inf) for figures in trained)
        return cls(best, fmean(gains) if gains else None, curves[0].get(0, math.inf))

    def may_reach(self, target: float) -> bool:
        gain = self.gain_ahead or 0
        return gain > 0 and self.best - gain <= target


@dataclass(frozen=True)
class Standing:
    """A setting at a rung: each seed's best validation so far, and how fast that is improving."""

    seeds: Sequence[Validation]
    trend: Trend = Trend()  # of the objective
    loss: Trend = Trend()
    has_ended: bool = False  # by itself, at or before this rung

    @classmethod
    def of(cls, runs: Sequence[RunFolder], epochs: int) -> "Standing":
        """The runs have halted at this rung, passed it, or ended before it."""
        pairs = [(run, run.read_summary() or Summary()) for run in runs]
        return cls(
            [_at_rung(run, summary, epochs) for run, summary in pairs],
            *trends(runs, epochs),
            has_ended=all(summary.finished and summary.epochs <= epochs for _, summary in pairs),
        )

    @property
    def objective(self) -> float:
        return fmean(seed.objective for seed in self.seeds)

    @property
    def is_all_wrong(self) -> bool:
        """Whether its error rate is 100% or more, where only the loss shows what it has learnt."""
        return 1 <= self.objective < math.inf

    @property
    def sort_key(self) -> tuple[float, float]:
        return 1 if self.is_all_wrong else self.objective, self.loss.best

    def may_catch(self, leader: "Standing") -> bool:
        """Whether it is improving fast enough to be level with the leader by the next rung."""
        if self.is_all_wrong and self.loss.gain_ahead is None:
            return self.trend.base >= 1  # or else training has made it so: it has collapsed
        if self.is_all_wrong:
            return self.loss.may_reach(leader.loss.best)
        return math.isfinite(self.objective) and self.trend.may_reach(leader.objective)


def trends(runs: Sequence[RunFolder], epochs: int) -> tuple[Trend, Trend]:
    """Those of the runs' objective, and of their validation loss."""
    objectives = [_objective_curve(run, run.read_summary() or Summary()) for run in runs]
    return Trend.of(objectives, epochs), Trend.of([_curve(run, "loss") for run in runs], epochs)


def _gain_ahead(curve: Mapping[float, float], epochs: int) -> float | None:
    before = [epoch for epoch in curve if epoch <= epochs / RUNG_GROWTH]
    since = [curve[epoch] for epoch in curve if epochs / RUNG_GROWTH < epoch <= epochs]
    if not (before and since):
        return None
    # The base model counts only at first: a run may lose to it early, and then improve.
    earlier_best = min(curve[epoch] for epoch in before if epoch or before == [0])
    per_epoch = max(earlier_best - min(since), 0) / (epochs - max(before))
    return per_epoch * (RUNG_GROWTH - 1) * epochs


def has_reached(run: RunFolder, epochs: int) -> bool:
    """Whether it needs no more training to be judged at this rung."""
    summary = run.read_summary() or Summary()
    return run.rung_path(epochs).exists() or summary.epochs > epochs


def _at_rung(run: RunFolder, summary: Summary, epochs: int) -> Validation:
    path = run.rung_path(epochs)
    if path.exists():
        stored = read_stored_json(path)
        clips = list(map(ScoredClip.from_json, run.migrated(stored["clips"])))
        return Validation(stored["objective"] if clips else math.inf, clips)
    if summary.epochs > epochs:  # it passed without a halt, so only its figures are known
        return Validation(Trend.of([_objective_curve(run, summary)], epochs).best, [])
    best = _best_of_trained(run, summary)
    if not summary.finished:
        record = {"objective": best.objective if best.clips else None}
        write_json(path, {"format": FORMAT, **record, "clips": list(map(asdict, best.clips))})
    return best


def _best_of_trained(run: RunFolder, summary: Summary) -> Validation:
    """It tells runs apart even before any of them beats the base model."""
    if math.isinf(summary.progress):
        return Validation(math.inf, [])
    clips = run.read_predictions("best_trained" if summary.stands_for_base else "best_validation")
    return Validation(summary.progress, sorted(clips, key=lambda clip: clip.id))


def _objective_curve(run: RunFolder, summary: Summary) -> dict[float, float]:
    sign, base = loss_sign(summary.direction), summary.baseline_validation
    start: dict[float, float] = {0: sign * base[summary.monitor]} if base else {}
    return start | _curve(run, summary.monitor, sign)


def _curve(run: RunFolder, metric: str, sign: float = 1) -> dict[float, float]:
    """The best of each validated epoch, signed so that lower is better."""
    curve: dict[float, float] = {}
    for line in run.read_metrics():
        if (figure := line.get(f"val/{metric}")) is not None and "epoch" in line:
            curve[line["epoch"]] = min(sign * figure, curve.get(line["epoch"], math.inf))
    return curve
