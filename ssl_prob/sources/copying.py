"""Sources that copy each other agree more often than their accuracies explain, and must not be counted twice."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import diags_array

from ssl_prob.sources.votes import Votes

ERRORS = 2.0  # standard errors of agreement that are put down to chance; more, among many sources
ONE_SIDED = 0.95  # of its answers; a source that gives so many to one class is a rule, which speaks by firing


class Agreement(NamedTuple):
    """Counts of rows, for each pair of sources."""

    both: np.ndarray  # answered
    same: np.ndarray  # gave one answer
    one_sided: np.ndarray  # a mask of the pairs of rules
    n_rows: float


def are_rules(votes: Votes, weights: np.ndarray) -> np.ndarray:
    said = votes.counts(weights[:, None])[:, :-1, 0]
    return said.max(1) >= ONE_SIDED * said.sum(1)


def agreement_of(votes: Votes, weights: np.ndarray) -> Agreement:
    weighted = diags_array(weights)
    both = (votes.answered.T @ weighted @ votes.answered).toarray()
    pairs = (votes.answers.T @ weighted @ votes.answers).tocoo()
    first, said_first = np.divmod(pairs.row, votes.n_classes)
    second, said_second = np.divmod(pairs.col, votes.n_classes)
    same = np.zeros_like(both)
    np.add.at(same, (first, second), pairs.data * (said_first == said_second))
    rule = are_rules(votes, weights)
    return Agreement(both, same, np.outer(rule, rule), float(weights.sum()))


def copied_shares(agreement: Agreement, table: np.ndarray, shares: np.ndarray, power: float = 1.0) -> np.ndarray:
    """(sources, sources): the share of the first's answers that repeat the second's, beyond what a model explains.

    Args:
        table: (sources, answers, classes), the model's p(answer | class).
        shares: of the classes.
        power: above 1, only near copies count.
    """
    said = table[:, :-1] * np.sqrt(shares)
    flat = said.reshape(len(said), -1)
    same_rate = flat @ flat.T
    both_rate = said.sum(1) @ said.sum(1).T
    own = np.maximum(np.diag(agreement.both), 1e-300)[:, None]
    # Two rules agree wherever both fire, so it is firing together that shows a copy.
    trials = np.where(agreement.one_sided, own, agreement.both)
    expected = same_rate * np.where(agreement.one_sided, agreement.n_rows, agreement.both / both_rate)
    error = np.sqrt((agreement.same + 1) * (trials - agreement.same + 1) / (trials + 2))
    errors = max(ERRORS, np.sqrt(2 * np.log(len(said))))
    excess = (agreement.same - expected - errors * error) / np.maximum(trials - expected - errors, 1e-9)
    copied = np.clip(excess, 0, 1) ** power * trials / own
    np.fill_diagonal(copied, 1)
    return copied
