"""The members of "auto" as judges of another program: they say where it is right on rows that have no label."""

from functools import partial

from scipy.special import softmax

from ssl_prob.ensemble.members import Candidate, on_views
from ssl_prob.ensemble.solvers.members import logits_of, solver_for
from ssl_prob.estimation.gain import Predictions
from ssl_prob.features.views import Views
from ssl_prob.inference.learner import Folds
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.runtime.threads import together


def judges(views: Views, labels: Likelihoods, n_classes: int, seed: int, folds: Folds) -> list[Predictions]:
    def judge(candidate: Candidate) -> Predictions:
        _, model, seen, settings, *_ = candidate
        z = seen.z
        steps = seen.steps
        estimate, held_out, learned = solver_for(model, steps, settings, z, None, n_classes).solve(labels, folds)
        logits = logits_of(model, estimate.params, learned[0](z) if learned else z)
        return Predictions(softmax(logits, axis=1), softmax(held_out, axis=1))

    tried = on_views(views, labels.tally(n_classes), seed)
    return together((partial(judge, candidate) for candidate in tried), "Fitting the reference model")
