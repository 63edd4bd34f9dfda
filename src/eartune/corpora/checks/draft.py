"""A split while it is being checked: all its clips, and the verdict on each so far."""

from dataclasses import dataclass, field

from eartune.console import printable
from eartune.corpora.records import Problem, ReadingLog, Split, Unavailable, Utterance


@dataclass
class DraftSplit:
    name: str
    layout: str
    cache_name: str
    clips: list[Utterance] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    log: ReadingLog = field(default_factory=ReadingLog)
    # These hold indices into `clips`.
    unusable: dict[int, Problem] = field(default_factory=dict)
    beyond_model: set[int] = field(default_factory=set)  # sound, but too long to train on
    foreseen: set[int] = field(default_factory=set)  # kept, though they will fail to load
    lost_rows: list[Problem] = field(default_factory=list)  # so broken that they gave no clip
    unseen_faults: float = 0.0  # how many a sample suggests, among the clips that were not opened

    def add(self, item: Utterance | Problem) -> None:
        if isinstance(item, Utterance):
            self.clips.append(item)
            if isinstance(item.source, Unavailable):
                self.reject(len(self.clips) - 1, item.source.reason)
        else:
            problem = self._report(item.where, item.problem, item.usable)
            if not item.usable:
                self.lost_rows.append(problem)

    def suspect(self, index: int, problem: str) -> None:
        self._report(self.clips[index].where, problem, usable=True)

    def reject(self, index: int, problem: str) -> None:
        self.unusable[index] = self._report(self.clips[index].where, problem, usable=False)

    def exceed_model(self, index: int, problem: str) -> None:
        self.beyond_model.add(index)
        self._report(self.clips[index].where, problem, usable=False)

    def foresee(self, index: int, problem: str) -> None:
        self.foreseen.add(index)
        self._report(self.clips[index].where, problem, usable=False)

    def bad_share(self, for_training: bool) -> float:
        """Evaluation scores a clip that is too long for the model, so there it doesn't count."""
        bad = self.unusable.keys() | (self.beyond_model if for_training else set())
        unseen = max(self.unseen_faults, len(self.foreseen - bad))
        lost = len(self.lost_rows)
        return (lost + len(bad) + unseen) / max(lost + len(self.clips), 1)

    def finish(self, only_usable: bool) -> Split:
        dropped = self.unusable.keys() | self.beyond_model if only_usable else set()
        kept = [clip for index, clip in enumerate(self.clips) if index not in dropped]
        problems = sorted(self.problems, key=_file_and_line)
        reading = [printable(statement) for statement in self.log.sentences()]
        unusable = {self.clips[index].id: problem for index, problem in self.unusable.items()}
        return Split(self.name, kept, problems, self.layout, reading, unusable, self.lost_rows)

    def _report(self, where: str, problem: str, usable: bool) -> Problem:
        self.problems.append(Problem(printable(where), printable(problem), usable))
        return self.problems[-1]


def _file_and_line(problem: Problem) -> tuple[str, int]:
    file, _, line = problem.where.rpartition(":")
    return (file, int(line)) if line.isdecimal() else (problem.where, 0)
