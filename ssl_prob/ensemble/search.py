"""Choices made on held-out labels: the weights of "auto", and λ for one program."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import numpy as np

from ssl_prob.ensemble.abstention import abstention_of
from ssl_prob.ensemble.fitted import AutoFit, digest
from ssl_prob.ensemble.members import Candidate, candidates
from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.encoder import Features, Matrix
from ssl_prob.features.transforms import View
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.fitting import fit_pool
from ssl_prob.inference.learner import Learner
from ssl_prob.program.bind import bind
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import prior_of
from ssl_prob.program.read import read
from ssl_prob.program.rows import UNLABELED
from ssl_prob.runtime.frequency import Frequency, cases
from ssl_prob.runtime.reuse import rows_at
from ssl_prob.runtime.threads import together
from ssl_prob.validation.blend import calibrated, choose, stack
from ssl_prob.validation.copies import Copies, find_copies
from ssl_prob.validation.refits import folds_of, held_out, stand_ins

WEIGHTS = (0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)  # the values of λ that are tried
TO_SHARPEN = 100  # labels

OwnMember = Callable[[np.ndarray, Frequency], tuple[Fit, Pool]]  # fits a user's program on the rows at these positions


def fit_auto(
    features: Features,
    x: Matrix,
    classes: np.ndarray,
    codes: np.ndarray,
    missing_label: Any,
    seed: int,
    own: Mapping[str, OwnMember],
    frequency: Frequency = None,
) -> AutoFit:
    n_unlabeled = cases(frequency, codes == UNLABELED)
    rows, frequency = stand_ins(codes != UNLABELED, frequency, seed)
    x, codes = rows_at(x, rows), codes[rows]
    added = [fit_on(rows, frequency) for fit_on in own.values()]  # first, as a user's program may be refused
    tried = candidates(features, x, np.bincount(codes[codes != UNLABELED], minlength=len(classes)), seed)

    def fitted(candidate: Candidate) -> tuple[Fit, Pool]:
        _, model, (z, steps), settings, *_ = candidate
        pool = bind(read(model, z.shape[1], len(classes)), z, training=True).counted(frequency)
        return fit_pool(pool, codes, settings, View(features, steps, z.shape[1]), classes, missing_label), pool

    # Backwards, as the generative members take longest to compile.
    members, pools = zip(*together(partial(fitted, candidate) for candidate in tried[::-1])[::-1], *added, strict=True)
    log_p, truth = _tested(tuple(map(Fit.learner, members, pools)), codes, find_copies(x, codes != UNLABELED), seed)
    blend = stack(log_p, truth)
    # A mixture of calibrated members is too unsure, but it takes many labels to see by how much.
    temperature = float(calibrated(np.log(blend(log_p)[None] + 1e-300), truth)[0]) if len(truth) >= TO_SHARPEN else 1.0
    supervised = (*(c.supervised for c in tried), *(member.parts[0].supervised for member, _ in added))
    weighing = blend.temperatures, temperature, supervised, log_p, digest((x,), codes, frequency)
    names, worded = (*(c.name for c in tried), *own), tuple(i for i, c in enumerate(tried) if c.worded)
    abstention = abstention_of(worded, cast(EmbeddedFeatures, features), x[codes != UNLABELED]) if worded else None
    return AutoFit(names, members, blend.weights, n_unlabeled, *weighing, _abstention=abstention)


def best_weight(pool: Pool, codes: np.ndarray, settings: Settings) -> float:
    rows, frequency = stand_ins(codes != UNLABELED, pool.frequency, settings.seed)
    sample = (pool if np.array_equal(rows, np.arange(len(pool))) else pool.take(rows)).counted(frequency)
    thinned = (cases(pool.frequency, codes == UNLABELED) or 1) / (cases(frequency, codes[rows] == UNLABELED) or 1)
    learner = Learner(prior_of(pool.path.program, sample.x, frequency), sample, settings)
    learners = tuple(learner.weighted(thinned * weight) for weight in WEIGHTS)
    copies = find_copies(sample.x, codes[rows] != UNLABELED)
    return WEIGHTS[choose(*_tested(learners, codes[rows], copies, settings.seed)).weights.argmax()]


def _tested(
    learners: tuple[Learner, ...], codes: np.ndarray, copies: Copies, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Held-out log probabilities and the true classes. A single label leaves nothing to hold out."""
    if np.sum(copies.once(codes) != UNLABELED) < 2:
        return np.zeros((len(learners), 0, 2)), np.zeros(0, int)
    folds = folds_of(copies.once(codes), seed)
    return held_out(learners, codes, folds, copies), codes[np.concatenate(folds)]
