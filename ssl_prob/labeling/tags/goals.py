"""The three goals, for tags. One batch serves them all, and a verdict waits for the tag that is furthest behind."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ssl_prob.features.cells import listed
from ssl_prob.labeling.goals import classify, count, find
from ssl_prob.labeling.goals.base import Chosen, Goal, Order, Plan, Verdict, by_strategy, half_by
from ssl_prob.labeling.state import State
from ssl_prob.labeling.tags.state import TagsState
from ssl_prob.selection.drawing import for_counting
from ssl_prob.validation.draws import Range

NO_TAG = Verdict(False, "No row has a tag yet.")


class _Goal(NamedTuple):
    plan: Callable[[TagsState], Plan]
    verdict: Callable[[TagsState], Verdict]


def _plan_to_classify(state: TagsState) -> Plan:
    return Plan(classify.DRAWN_SHARE, _choose, _expected(state) if state.can_fit else None)


def _choose(state: TagsState, order: Order) -> Chosen:
    """If a tag was named, half of the rows are those likeliest to have it. For every rare tag, that teaches less."""
    named = state.by_tag.get(state.aim.positive)
    if named is None or not named.learned.can_fit or order.strategy != "auto":
        return by_strategy(state, order)
    return half_by(np.where(named.learned.codes < 0, named.p[:, 1], -1.0), state, order)


def _classified(state: TagsState) -> Verdict:
    if not state.can_fit:
        return Verdict(False, "A classifier needs a row with a tag, and a row without it.")
    aimed = {tag: own for tag, own in state.by_tag.items() if state.aim.positive in (None, tag)}
    scarce = [tag for tag, own in aimed.items() if len(aimed) > 1 and _is_scarce(own)]
    judged = sorted((own for tag, own in aimed.items() if tag not in scarce), key=lambda own: own.learned.tally[1])
    aside = f" Too few rows have {listed(scarce)} to learn from, so that is left aside." * bool(scarce)
    if reason := next(filter(None, map(classify.shortfall, judged or aimed.values())), None):
        return Verdict(False, reason)
    measure = f"F1 for {judged[0].aim.positive!r}" if len(judged) == 1 else "F1, on average over the tags"
    stop, reason = classify.forecast(float(np.mean([classify.room(own, 1) for own in judged])), measure)
    return Verdict(stop, reason + aside)


def _is_scarce(own: State) -> bool:
    """Whether X cannot hold the labels that a verdict takes."""
    return bool(own.learned.tally[1] < classify.LEAST_RARE and own.counts.high[1] < classify.LEAST_RARE)


def _plan_to_count(state: TagsState) -> Plan:
    if not state.can_fit:
        return Plan(1.0, by_strategy)
    return Plan(1.0, by_strategy, _expected(state), partial(for_counting, aim=1.0 * count.counted(state)))


def _counted(state: TagsState) -> Verdict:
    if not state.by_tag:
        return NO_TAG
    counts = Range(*np.transpose(state.each(lambda own: np.array(own.counts)[:, 1])))
    n_drawn = np.array([own.n_drawn for own in state.by_tag.values()])[count.counted(state)].min()
    return count.verdict_on(state, counts, int(n_drawn), "tag")


def _plan_to_find(state: TagsState) -> Plan:
    own = state.by_tag[state.aim.positive]
    plan = find.plan(own)
    return plan._replace(choose=lambda _, order: plan.choose(own, order))


def _found(state: TagsState) -> Verdict:
    return find.verdict(state.by_tag[state.aim.positive])


def _expected(state: TagsState) -> np.ndarray:
    """A row that is drawn for its other tags is no surprise to one that is known."""
    return np.where(np.isnan(state.y), state.p, state.y)


GOALS: dict[str, Goal] = {
    "classify": _Goal(_plan_to_classify, _classified),
    "count": _Goal(_plan_to_count, _counted),
    "find": _Goal(_plan_to_find, _found),
}
