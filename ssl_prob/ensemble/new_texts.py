"""Two corrections of the blend for new texts, which held-out labels cannot show to be needed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.special import softmax

from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.trace import Params

SAMPLE, STRETCHES = 1000, 2.0 ** (np.arange(25) / 8)
BUCKETS_A_DOCUMENT = 128  # so one new document in this many is taken for a fitted one
FAMILIAR_SHARE = 0.5  # of the familiar words that a labeled text has on average


@dataclass(frozen=True, eq=False)
class Novelty:
    """Naive Bayes is far surer of the documents that it was fitted on, as their own words have entered its counts.

    The blend is calibrated on those, so on any other document that member's logits are stretched to be as sure.
    """

    saved_as = "Novelty"

    member: int
    known: np.ndarray  # a number that stands for each fitted document, rising
    stretch: float
    buckets: int = 0  # how many such numbers there are; files of format 2 have floats, from which a text can be found

    def factors(self, z: csr_array) -> np.ndarray:
        """(rows, 1), for the logits."""
        own = _signatures(z, self.buckets)
        known = np.searchsorted(self.known, own - 1e-11) < np.searchsorted(self.known, own + 1e-11, "right")
        return np.where(known, 1.0, self.stretch)[:, None]


def novelty_of(
    member: int, params: Params, smoothing: float, z: Any, labels: Likelihoods, temperature: float
) -> Novelty:
    """It needs no labels: a fitted document is made new by taking its words out of the counts again."""
    probs, log_share = np.asarray(params["probs"]), np.log(params["share"])
    logits = z @ np.log(probs).T + log_share
    r = softmax(logits + labels.log(len(probs)), axis=1)
    totals = z.sum(1) @ r + smoothing * z.shape[1]
    rows = slice(None, None, len(labels) // SAMPLE + 1)
    some = z[rows].tocoo()
    counts = probs.T[some.col] * totals
    left = np.maximum(counts - r[rows][some.row] * some.data[:, None], np.minimum(counts, smoothing))
    words = csr_array((some.data, (some.row, np.arange(some.nnz))), (some.shape[0], some.nnz))
    as_new = logits[rows] + words @ np.log(left / counts)

    def confidence(logits: np.ndarray) -> float:
        return softmax(logits / temperature, axis=1).max(1).mean()

    reached = np.array([confidence(stretch * as_new) for stretch in STRETCHES])
    stretch = STRETCHES[np.abs(reached - confidence(logits[rows])).argmin()]
    buckets = BUCKETS_A_DOCUMENT * z.shape[0]
    return Novelty(member, np.unique(_signatures(z, buckets)), float(stretch), buckets)


def _signatures(z: csr_array, buckets: int) -> np.ndarray:
    exact = z @ (np.sqrt(np.arange(z.shape[1]) + 0.5) % 1)
    return np.floor(exact * 64 % 1 * buckets) if buckets else exact


@dataclass(frozen=True, eq=False)
class Abstention:
    """The members that read words keep out of a text whose words the labels do not show, as in another language."""

    saved_as = "Abstention"

    members: tuple[int, ...]
    familiar: np.ndarray  # the columns of the words that a labeled text has
    least: float  # they abstain unless a larger share of a text's words is familiar

    def rows(self, x: Any) -> np.ndarray:
        return _familiar_share(x, self.familiar) <= self.least


def abstention_of(members: tuple[int, ...], features: EmbeddedFeatures, labeled: Any) -> Abstention:
    """To a `labeled` row itself, a word is familiar if another has it too."""
    words = features.positions()[2]
    texts = (labeled[:, words] > 0).sum(0)
    least = FAMILIAR_SHARE * float(_familiar_share(labeled, words[texts > 1]).mean())
    return Abstention(members, words[texts > 0], least)


def _familiar_share(x: Any, familiar: np.ndarray) -> np.ndarray:
    return x[:, familiar].sum(1) / np.maximum(x[:, [-1]].sum(1), 1)
