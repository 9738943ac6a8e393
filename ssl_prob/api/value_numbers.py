"""`sp.value` for a regression."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np
from scipy.sparse import issparse

from ssl_prob.api import value_notes
from ssl_prob.api.value_input import ValueInput
from ssl_prob.api.value_result import Value, unmeasured
from ssl_prob.ensemble.numbers.fitted import NumberFit
from ssl_prob.ensemble.numbers.members import CLUSTERS
from ssl_prob.errors import note
from ssl_prob.estimation.checks import LEVEL, PICKED, looks_drawn
from ssl_prob.estimation.copies import copies_of
from ssl_prob.estimation.number_evidence import LOG_LOSS, SQUARED_ERROR, LogLoss, number_evidence
from ssl_prob.estimation.numbers import Error, NumberTrial
from ssl_prob.features.matrix import Matrix
from ssl_prob.features.transforms import as_coordinates
from ssl_prob.features.views import learn_views
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.protocol import Regression
from ssl_prob.labels.evidence import UNLABELED
from ssl_prob.runtime.frequency import Frequency, cases, or_ones

NO_LOSS = (
    "This program models which rows have a label, so the labeled rows are no random sample, and cannot measure its "
    "error."
)


def number_value(case: ValueInput) -> Value:
    """All of `sp.value` but the promise."""
    fit = cast(Regression, case.fit)
    labels = case.labels
    mean = fit.predicted(case.encoded).mean
    censored = any(part.fit.program.censored for part in fit.parts)
    measure = LOG_LOSS if censored or not np.isfinite(mean).all() else SQUARED_ERROR
    if fit.models_missing_labels:
        return unmeasured(case, NO_LOSS, measure)
    copies = copies_of(case.x.value, labels)
    distinct = copies.once(np.where(labels.known, 0, UNLABELED))
    random = np.isin(np.arange(len(labels)), copies.representative[case.random])
    if random.sum() < 2:
        finding = "Fewer than two labels were drawn at random, so the error cannot be measured."
        return unmeasured(case, note("too few random", finding, "Label some rows at random."), measure)
    coordinates = as_coordinates(case.x.value, fit.features.levels)
    notes = (
        *value_notes.on_the_copies(int(labels.known.sum()), int(np.sum(distinct != UNLABELED))),
        *value_notes.on_the_weights(case.frequency, "error"),
        *value_notes.on_the_refits(fit, distinct, "error"),
        *value_notes.on_the_rows(coordinates, np.where(labels.known, 0, UNLABELED), case.rows, "its value is a guess"),
    )
    chance = _looks_drawn(case, coordinates, mean, np.flatnonzero(random)) if case.n_u and not case.drawn else 1.0
    if chance <= (PICKED if case.assumed else LEVEL):  # it takes more to overrule the user
        withheld = unmeasured(case, value_notes.on_picked_labels(chance, "error"), measure)
        return replace(withheld, notes=(*withheld.notes, *notes))
    compared = bool(case.n_u) and not all(_supervised(fit))
    trial = NumberTrial(fit, case.encoded, case.rows, labels, copies, fit.seed)
    counts = math.ceil(case.n_l), math.ceil(case.n_u)
    found = number_evidence(trial, random, _unthinned(case), measure, compared, counts)
    return replace(
        unmeasured(case, "", measure),
        supported_labels=found.supported_labels,
        verdict=found.verdict,
        gain=found.gain,
        interval=found.interval,
        error=found.loss if isinstance(found.loss, Error) else None,
        log_loss=found.loss if isinstance(found.loss, LogLoss) else None,
        stopping=found.stopping,
        notes=(*_on_the_model(fit, found.verdict), *notes),
        assumes_random=case.assumed and bool(case.n_u),
        room=found.room,
    )


def _supervised(fit: Regression) -> list[bool]:
    if isinstance(fit, NumberFit):
        return fit.supervised
    return [part.supervised for part in fit.parts]


def _unthinned(case: ValueInput) -> Frequency:
    """In a program's refits, a sample of the unlabeled rows weighs as much as all of them."""
    blank = ~case.labels.known
    sampled = cases(case.frequency, blank)
    if isinstance(case.fit, NumberFit) or np.isclose(sampled, case.n_u):
        return case.frequency
    return or_ones(case.frequency, len(blank)) * np.where(blank, case.n_u / sampled, 1.0)


def _looks_drawn(case: ValueInput, x: Matrix, mean: np.ndarray, rows: np.ndarray) -> float:
    """Rows that were picked by their label show it in their predictions, which count as one more column."""
    fit = case.fit
    if isinstance(fit, NumberFit):
        z = fit.smooth_view(case.x)
    else:
        z = case.x.replaced_by(x).result(learn_views, CLUSTERS, fit.seed, fit.features.kind == "text").smooth.z
    predicted = np.nan_to_num(mean)[:, None]
    columns = predicted if issparse(x) else np.c_[predicted, x]
    return looks_drawn(columns, z, np.full((len(z), 2), 0.5), rows, np.random.default_rng(0))


def _on_the_model(fit: Regression, verdict: str) -> Iterator[str]:
    if not isinstance(fit, Fit):
        return
    if not fit.program.generative:
        finding = "This regression does not describe x, so it learns nothing from unlabeled rows."
        yield note(
            "discriminative", finding, "To use them, give x a site that depends on y, or shares a latent with it."
        )
    elif not fit.unlabeled_weight:
        yield value_notes.on_no_weight(fit)
    elif verdict == "hurts":
        finding = "Unlabeled rows hurt when the program's account of x is wrong."
        yield note("wrong model", finding, 'Try unlabeled_weight="auto", or the model "auto".')
