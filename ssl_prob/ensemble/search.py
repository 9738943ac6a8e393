"""Choices made on held-out labels: the weights of "auto", and λ for one program."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import numpy as np
from scipy.special import log_softmax

from ssl_prob.ensemble.fitted import AutoFit, digest
from ssl_prob.ensemble.members import FOREST, Candidate, boosting_for, candidates
from ssl_prob.ensemble.new_texts import abstention_of, novelty_of
from ssl_prob.ensemble.pilot import has_enough_labels, pilot
from ssl_prob.ensemble.rounding import rounded_params
from ssl_prob.estimation.blend import POWER, PRIOR_LABELS, Stack, calibrated, choose
from ssl_prob.estimation.copies import Copies, copies_of
from ssl_prob.estimation.refits import folds_of, held_out, sample_for_features, stand_ins
from ssl_prob.features.embedded import EmbeddedFeatures
from ssl_prob.features.matrix import Features, Matrix
from ssl_prob.features.transforms import View, through
from ssl_prob.features.views import Transformed
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.fitting import fit_of
from ssl_prob.inference.learner import Folds, Learner
from ssl_prob.labels.evidence import UNLABELED, Likelihoods
from ssl_prob.models import multinomial
from ssl_prob.program.densities.paths import lower
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import prior_of
from ssl_prob.program.reading.read import read
from ssl_prob.runtime.frequency import Frequency, cases, or_ones
from ssl_prob.runtime.reuse import Reusable, rows_at
from ssl_prob.runtime.threads import together

WEIGHTS = (0.0, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0)  # the values of λ that are tried
TO_SHARPEN = 100  # labels
UNTESTED = 1.5  # the temperature of names that no label has tested
FINAL_TEMPERATURES = 2.0 ** (np.arange(-48, 49) / 24)  # finer than a member's, as no later step mends a near miss

OwnMember = Callable[[np.ndarray, Frequency], tuple[Fit, Pool]]  # fits a user's program on the rows at these positions


def fit_auto(
    features: Features,
    matrix: Reusable[Matrix],
    classes: np.ndarray,
    labels: Likelihoods,
    missing_label: Any,
    seed: int,
    own: Mapping[str, OwnMember],
    frequency: Frequency = None,
    name_vectors: np.ndarray | None = None,
) -> AutoFit:
    n_unlabeled = cases(frequency, ~labels.known)
    rows, left = stand_ins(labels.known, frequency, seed)
    sampled = rows_at(matrix, rows)
    learned_from = sample_for_features(matrix, sampled, frequency, seed)
    frequency = left
    x = sampled.value
    labels = labels[rows]
    added = [fit_on(rows, frequency) for fit_on in own.values()]  # first, as a user's program may be refused
    tally = labels.tally(len(classes))
    tried = _on_rows(candidates(features, learned_from, tally, seed, name_vectors), learned_from, sampled)

    folds, copies = _folds(x, labels, seed)
    split = Folds(folds, copies.representative)
    built_in = partial(_member, features, classes, labels, missing_label, frequency)
    # The later members are the slower ones, so they start first and no core waits at the end.
    fitted = together((partial(built_in, split, c) for c in reversed(tried)), "Fitting the members")
    members, logits = zip(*reversed(fitted), strict=True)
    truth = labels[np.concatenate([np.zeros(0, int), *folds])]
    log_p = np.zeros((len(tried) + len(added), len(truth), len(classes)))
    if folds:
        log_p[: len(tried)] = log_softmax(np.array(logits), axis=2)
    if folds and added:
        log_p[len(tried) :] = held_out([member.learner(pool) for member, pool in added], labels, folds, copies)
    unseen = 0 if name_vectors is None else int(np.sum(name_vectors.any(1) & (tally == 0)))
    untested = name_vectors is not None and not folds
    prior = _prior(tried, len(added), unseen)
    # Until a label can be held out, nothing speaks for any member but the names.
    blend = Stack(prior * _named(tried, len(added)) if untested else prior, POWER)(log_p, truth)

    slow = boosting_for(features, learned_from, len(classes), seed) if has_enough_labels(truth, len(classes)) else None
    slow = slow and _on_rows([slow], learned_from, sampled)[0]
    forest_weight = sum(weight for c, weight in zip(tried, blend.weights, strict=False) if c.name == FOREST)
    first = slow and pilot(slow, labels, frequency, split, blend(log_p), forest_weight)
    if slow and first is not None:
        boosted, rest = built_in(split._replace(scored=folds[1:]), slow)
        log_p = np.insert(log_p, len(tried), log_softmax(np.r_[first, rest], axis=1), axis=0)
        members = (*members, boosted)
        tried = [*tried, slow]
        prior = _prior(tried, len(added), unseen)
        blend = Stack(prior, POWER)(log_p, truth)

    members = (*members, *(member for member, _ in added))
    # A mixture of calibrated members is too unsure, but it takes many labels to see by how much.
    temperature = UNTESTED if untested else 1.0
    if len(truth) >= TO_SHARPEN:
        temperature = float(calibrated(np.log(blend(log_p)[None] + 1e-300), truth, FINAL_TEMPERATURES)[0])
    supervised = (*(c.supervised for c in tried), *(member.parts[0].supervised for member, _ in added))
    weighing = blend.temperatures, temperature, supervised, log_p, digest(x, labels.codes, labels.table, frequency)
    names = (*(c.name for c in tried), *own)
    worded = tuple(i for i, c in enumerate(tried) if c.worded)
    abstention = None
    if worded and labels.known.any():
        abstention = abstention_of(worded, cast(EmbeddedFeatures, features), x[labels.known])
    novelty = None
    for i, (_, model, seen, *_) in enumerate(tried):
        if isinstance(model, multinomial):
            novelty = novelty_of(i, members[i].leaves, model.smoothing, seen.z, labels, blend.temperatures[i])
    return AutoFit(names, members, blend.weights, n_unlabeled, *weighing, None, abstention, prior, POWER, novelty)


def _on_rows(tried: list[Candidate], learned_from: Reusable[Matrix], x: Reusable[Matrix]) -> list[Candidate]:
    """The verbs that follow a fit ask x for the same features, and so get these and no second copy."""
    series = tuple(c.seen.steps for c in tried)
    work = (lambda: [c.seen.z for c in tried]) if x is learned_from else partial(through, x.value, series)
    seen = x.remembered(through, (series,), work, keep=3)
    return [c._replace(seen=Transformed(z, c.seen.steps)) for c, z in zip(tried, seen, strict=True)]


def _prior(tried: list[Candidate], n_own: int, n_unseen: int) -> np.ndarray:
    """Made-up labels for each member. Only a name can predict a class that has no label, so each earns one more."""
    prior = np.r_[[c.prior for c in tried], np.ones(n_own)]
    prior *= PRIOR_LABELS / prior.sum()
    named = prior * _named(tried, n_own)
    return prior + n_unseen * named / (named.sum() or 1.0)


def _named(tried: list[Candidate], n_own: int) -> np.ndarray:
    return np.r_[[c.named for c in tried], np.zeros(n_own)]


def _member(
    features: Features,
    classes: np.ndarray,
    labels: Likelihoods,
    missing_label: Any,
    frequency: Frequency,
    folds: Folds,
    candidate: Candidate,
) -> tuple[Fit, np.ndarray]:
    """With its held-out logits."""
    _, model, seen, settings, *_ = candidate
    z = seen.z
    estimate, logits, learned = candidate.solver(frequency, len(classes)).solve(labels, folds)
    weights = or_ones(frequency, len(labels)) * np.where(labels.known, 1.0, settings.unlabeled_weight)
    if estimate.params:
        params = rounded_params(model, estimate.params, learned[0](z) if learned else z, labels, weights)
        estimate = estimate._replace(params=params)
    # Of the programs that follow a learned step, no prior reads more than the shape of its rows.
    z = np.broadcast_to(0.0, (z.shape[0], learned[0](z[:1]).shape[1])) if learned else z
    program = read(model, z.shape[1], len(classes))
    pool = Pool(lower(program, np.zeros(z.shape[1])), z, frequency=frequency)
    view = View(features, seen.steps + learned, z.shape[1], holds_rows=False)
    prior = prior_of(program, z, frequency)
    return fit_of(estimate, prior, pool, labels, settings, view, classes, missing_label), logits


def best_weight(pool: Pool, labels: Likelihoods, settings: Settings) -> float:
    rows, frequency = stand_ins(labels.known, pool.frequency, settings.seed)
    sample = (pool if np.array_equal(rows, np.arange(len(pool))) else pool.take(rows)).with_frequency(frequency)
    thinned = (cases(pool.frequency, ~labels.known) or 1) / (cases(frequency, ~labels.known[rows]) or 1)
    learner = Learner(prior_of(pool.path.program, sample.x, frequency), sample, settings)
    learners = tuple(learner.weighted(thinned * weight) for weight in WEIGHTS)
    labels = labels[rows]
    folds, copies = _folds(sample.x, labels, settings.seed)
    if not folds:
        return WEIGHTS[0]
    return WEIGHTS[choose(held_out(learners, labels, folds, copies), labels[np.concatenate(folds)]).weights.argmax()]


def _folds(x: Matrix, labels: Likelihoods, seed: int) -> tuple[list[np.ndarray], Copies]:
    """A single label leaves nothing to hold out."""
    copies = copies_of(x, labels)
    distinct = copies.once(labels.codes)
    folds = folds_of(distinct, seed) if np.sum(distinct != UNLABELED) >= 2 else []
    return folds, copies
