"""A fixed number of EM steps from the labeled rows, for several labelings at once."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from ssl_prob.ensemble.solvers.base import Solution, by_fold
from ssl_prob.ensemble.solvers.families import Batch, ClassDensity
from ssl_prob.features.encoder import Matrix
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.learner import Folds
from ssl_prob.inference.shares import share_offsets
from ssl_prob.inference.solver import Estimate, Stop
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.trace import Params
from ssl_prob.runtime.interrupts import checkpoint

SHARES_TOL = 1e-4
AT_ONCE = 2**23  # numbers in the responsibilities, or in the parameters, of the labelings that are fitted together


@dataclass(frozen=True, eq=False)
class Mixture:
    z: Matrix
    counts: np.ndarray
    n_classes: int
    family: Callable[[Any, np.ndarray], ClassDensity]  # on these rows, with these weights
    settings: Settings
    enough: int  # unlabeled rows, which stand for all of them in a refit

    def solve(self, labels: Likelihoods, folds: Folds) -> Solution:
        history = []
        for params, objective in self._steps(self.z, self.counts, labels[None]):  # noqa: B007
            history.append(objective())
        estimate = Estimate({name: value[0] for name, value in params.items()}, history, False, Stop.MAX_STEPS)
        return Solution(estimate, by_fold(lambda labelings, rows: self._refits(labelings, self.z[rows]), labels, folds))

    def refits(self, labelings: Likelihoods) -> np.ndarray:
        return self._refits(labelings, self.z)

    def _refits(self, labelings: Likelihoods, z: Matrix) -> np.ndarray:
        rows, counts = self._sample(np.logical_not(labelings.known.any(0)))
        seen = self.z[rows]
        predicting = self.family(z, np.zeros(0))
        found = []
        size = max(1, AT_ONCE // (self.n_classes * max(*seen.shape, z.shape[0])))
        for start in range(0, len(labelings), size):
            [(params, _)] = deque(self._steps(seen, counts, labelings[start : start + size, rows]), maxlen=1)
            found.append(_logits(predicting, params).mT)
        return np.concatenate(found)

    def _sample(self, unlabeled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts = self.counts.astype(float)
        left_out = np.random.default_rng(self.settings.seed).permutation(np.flatnonzero(unlabeled))[self.enough :]
        if len(left_out):
            counts[left_out] = 0
            counts[unlabeled] *= self.counts[unlabeled].sum() / counts[unlabeled].sum()
        return np.flatnonzero(counts), counts[counts > 0]

    def _steps(self, z: Any, counts: np.ndarray, labelings: Likelihoods) -> Iterator[tuple[Batch, Callable[[], float]]]:
        """The parameters at the start and after each step, each with the first labeling's objective."""
        free, labeled = ~labelings.known, np.flatnonzero(labelings.known.any(0))
        own = labelings[:, labeled]
        divided = np.ascontiguousarray(own.shares(self.n_classes).mT)
        first = divided * np.array([own[f].start_weights(counts[labeled]) for f in range(len(own))])[:, None]
        params = _maximised(self.family(z[labeled], first.sum(1)), first, {})
        given = divided * (own.sure * counts[labeled])[:, None]
        partial = np.flatnonzero(labelings.partial.any(0))
        log_likelihoods = labelings[:, partial].log(self.n_classes).mT
        partial_weight = labelings.partial[:, partial] * counts[partial]
        soft = free * counts * self.settings.unlabeled_weight
        family = self.family(z, np.where(free, soft, counts))
        offsets = np.zeros(given.shape[:2])
        shares = (
            np.zeros(self.n_classes) if self.settings.class_shares is None else np.array(self.settings.class_shares)
        )
        for step in range(self.settings.max_steps + 1):
            checkpoint()
            logits = _logits(family, params)
            of_labels = np.vdot(given[0], logits[0][:, labeled])
            if len(partial):
                joint = logits[..., partial] + log_likelihoods
                evidence = logsumexp(joint, axis=1, keepdims=True)
                of_labels += partial_weight[0] @ evidence[0, 0]
            for f in np.flatnonzero(shares.any() & soft.any(1)):
                offsets[f] = share_offsets(logits[f].T, shares, offsets[f], frequency=soft[f], tol=SHARES_TOL)
                logits[f] += offsets[f, :, None]
            top = logits.max(1, keepdims=True)
            r = np.exp(np.maximum(np.subtract(logits, top, out=logits), -100, out=logits), out=logits)
            total = r.sum(1, keepdims=True)
            of_pool = soft[0] @ (top[0, 0] + np.log(total[0, 0]) - shares @ offsets[0])
            yield params, _objective(family, params, of_labels + of_pool)
            if step < self.settings.max_steps:
                r *= soft[:, None] / total
                r[..., labeled] += given
                if len(partial):
                    r[..., partial] += partial_weight[:, None] * np.exp(joint - evidence)
                params = _maximised(family, r, params)


def mixture_logits(family: Callable[[Any, np.ndarray], ClassDensity], params: Params, z: Matrix) -> np.ndarray:
    return _logits(family(z, np.zeros(0)), {name: np.asarray(value)[None] for name, value in params.items()})[0].T


def _logits(family: ClassDensity, params: Batch) -> np.ndarray:
    logits = np.ascontiguousarray(family.logits(params))
    logits += np.log(params["share"])[..., None]
    return logits


def _maximised(family: ClassDensity, r: np.ndarray, old: Batch) -> Batch:
    sizes = r.sum(2) + 1
    return {"share": sizes / sizes.sum(1, keepdims=True), **family.maximise(r, old)}


def _objective(family: ClassDensity, params: Batch, of_rows: float) -> Callable[[], float]:
    return lambda: float(of_rows + family.rest(params)[0] + np.log(params["share"][0]).sum())
