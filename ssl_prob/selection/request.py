"""What a strategy is asked, and what it answers."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ssl_prob.information.nodes import largest, priority_sample
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.frequency import Frequency
from ssl_prob.runtime.processes import ONE_PROCESS, ProcessGroup
from ssl_prob.selection.task import Task


@dataclass(frozen=True, eq=False)
class Request:
    tasks: list[Task]  # empty if there is no fit yet
    x: Matrix
    labeled: np.ndarray  # positions
    free: np.ndarray  # positions that may be chosen
    first: np.ndarray  # positions, not among `free`, that are in the batch already
    n: int  # how many of `free` to add
    cost: np.ndarray  # of each row
    rng: np.random.Generator
    one_class: bool = False  # no fit has seen two classes yet, nor found clusters without labels
    notes: dict[str, None] = field(default_factory=dict)  # what was approximated, each said once
    frequency: Frequency = None  # of each row

    def note(self, *sentences: str) -> None:
        self.notes.update(dict.fromkeys(sentences))


class Choice(NamedTuple):
    """`request.first`, and then the rows that were added, best first."""

    indices: np.ndarray
    gains: np.ndarray


def at_random(rows: np.ndarray, n: int, rng: np.random.Generator, frequency: Frequency) -> np.ndarray:
    """`n` different rows, each with a chance in proportion to the cases that it stands for."""
    chance = None if frequency is None or not len(rows) else frequency[rows] / frequency[rows].sum()
    return rng.choice(rows, n, replace=False, p=chance)


def best(request: Request, rows: np.ndarray, score: np.ndarray, group: ProcessGroup = ONE_PROCESS) -> Choice:
    """The highest scores for their cost, with ties broken at random. `rows` starts with `request.first`."""
    given = len(request.first)
    order = given + request.rng.permutation(len(rows) - given)

    def rank(score: np.ndarray) -> np.ndarray:
        return np.r_[:given, order[np.argsort(-score[order] / request.cost[rows[order]], kind="stable")[: request.n]]]

    kept, scores = group.leading(rank, score)
    return Choice(rows[kept], scores)


def shortlist(request: Request, free: np.ndarray, count: int, alike: bool = False) -> np.ndarray:
    """Half are the most promising of `free`. The rest are drawn in proportion to their promise, for variety.

    With `alike`, each task has an equal say, however little it doubts.
    """
    if len(free) <= count:
        return free
    request.note(f"The rows come from a shortlist of {count:,} of the {len(request.free):,} candidates.")
    group, promise = request.tasks[0].rows.pool.group, np.zeros(len(free))
    for task in request.tasks:
        promise += task.weight * task.promise[free] / (max(group.summed(task.promise.mean()), 1e-300) if alike else 1.0)
    promise /= request.cost[free]
    top = group.leading(lambda promise: largest(promise, count // 2), promise)[0]
    rest = np.delete(np.arange(len(free)), top)
    return free[np.sort(np.r_[top, rest[priority_sample(promise[rest], count - len(top), request.rng, group)[0]]])]
