"""`sp.fisher` and `sp.compare`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ssl_prob.api.fit_program import features_for
from ssl_prob.api.log_loss import log_losses
from ssl_prob.api.missing import warn_of_suspected_indicator
from ssl_prob.arguments import whole
from ssl_prob.ensemble.tags import TagsFit
from ssl_prob.errors import ProgramError, warn
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import Positions
from ssl_prob.features.pretrained.model import EncoderName, pretrained
from ssl_prob.inference.fitted import Fit, column_names
from ssl_prob.inference.integration import checked_integral
from ssl_prob.inference.simulated_fits import SimulatedFits
from ssl_prob.information.given_labels import InformationOfDesign, InformationOfOutcomes
from ssl_prob.information.not_at_random import InformationNotAtRandom
from ssl_prob.information.scores import Point, point_at
from ssl_prob.information.summary import Information
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets, read_labels, read_responses
from ssl_prob.labels.weights import apply_weights
from ssl_prob.program.checks.bind import bind, likely_cause
from ssl_prob.program.checks.masks import hidden_labels, require_present_rows
from ssl_prob.program.checks.verify import verify
from ssl_prob.program.densities.guide import with_guide
from ssl_prob.program.draw import draw, require_drawable, require_uncensored_response
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import constrain, prior_of
from ssl_prob.program.program import Program
from ssl_prob.program.reading.read import read_to_match, specialised
from ssl_prob.program.trace import Model
from ssl_prob.runtime.precision import in_float64

PROMISES = "risk_labeled_only", "risk", "risk_error", "gain_ratio", "equivalent_labels"  # columns of `compare`


@in_float64
def fisher(
    model: Model,
    params: Mapping[str, Any],
    X: Any,
    *,
    y: Targets = None,
    guide: Model | None = None,
    encoder: EncoderName | None = None,
    observed: bool = False,
    draws: int | None = None,
    matrix_free: bool | None = None,
    seed: int = 0,
    sample_weight: ArrayLike | None = None,
) -> Information:
    """The Fisher information of one row at `params`, if the model is right.

    Labels are taken to be missing completely at random, unless you pass `y` or the program has a site `labeled`.

    Random effects count as parameters, so it is the information in a row given its group's effects.

    Args:
        X: what the program conditions on: p(x) for type 2; covariates, totals and gaps for type 1.
        y: the labels, with None or NaN for a blank, if x decided which rows have one. Risks and errors are then those
            of labels picked in that way. A censored regression needs its responses here.
        guide: the one that `params` were fitted with, unless `model` is `fit.model`, which carries it. The scores
            are then those of the lower bound.
        encoder: the one that `params` were fitted with.
        observed: average the scores over the rows of X instead of over the program's own p(x).
        draws: use Monte Carlo with this many rows, even where a sum or a quadrature would do.
        matrix_free: whether risks avoid dense matrices; by default, above 1,024 parameters.
        sample_weight: how many cases each row of X stands for. The information is still that of one case.

    Example:
        >>> import ssl_prob as sp
        >>> from sklearn.datasets import load_iris
        >>> X, species = load_iris(return_X_y=True)
        >>> y = [name if i % 5 == 0 else None for i, name in enumerate(species)]
        >>> fit = sp.fit(sp.models.gaussian("tied"), X, y)
        >>> info = sp.fisher(fit.model, fit.params, X)
        >>> bool(info.risk(30, 1000) < info.risk(30, 0))
        True
    """
    if not isinstance(params, Mapping):
        raise TypeError(f"params must map each site to its value, as fit.params does, not {type(params).__name__}.")
    draws = None if draws is None else whole("draws", draws, 64)
    seed = whole("seed", seed)
    model = with_guide(model, guide)
    check_indexes(X, y=y, sample_weight=sample_weight)
    X, y, frequency, _ = apply_weights(X, y, sample_weight)
    features = features_for(model, X, frequency, None if encoder is None else pretrained(encoder))
    x = features(X)
    model = specialised(model, features.levels)
    program = read_to_match(model, x.shape[1], dict(params), features.integer, features.layout)
    pool = bind(program, x, names=column_names(features))
    require_informative(pool, observed, y is not None)
    point = point_on(pool.with_frequency(frequency), params)
    if y is None or program.indicator:
        return _kind(point)(point, x, observed, draws, seed, matrix_free, frequency)
    if program.censored:
        return _of_outcomes(point, pool.with_frequency(frequency), read_responses(y, len(pool)))
    codes = read_responses(y, len(pool)) if program.regression else read_labels(y, len(pool)).codes
    if not program.regression and codes.max() >= program.n_classes:
        raise ValueError(f"y has more than the program's {program.n_classes} classes. Use None or NaN for a blank.")
    labeled = _counted_labels(pool, codes)
    return InformationOfDesign(point, x, observed, draws, seed, matrix_free, frequency, _labeled=labeled)


def point_on(pool: Pool, params: Mapping[str, Any]) -> Point:
    """The program at the `params` that a user gave, once both are checked."""
    program = pool.path.program
    verify(pool)
    leaves = program.trees.flat(params)
    values = {name: np.asarray(leaves[name], float) for name in program.parameters}
    point = point_at(prior_of(program, pool.x, pool.frequency), pool.path, values)
    _require_in_support(point)
    checked_integral(pool, values)
    return point


def _counted_labels(pool: Pool, codes: np.ndarray) -> np.ndarray:
    labels = Likelihoods(codes)
    labeled = labels.known & ~hidden_labels(pool.path.program, pool.x, labels)
    if not labeled.any():
        raise ValueError("y has no label, so it does not show how labels are picked. Leave y out.")
    return labeled


def _of_outcomes(point: Point, pool: Pool, responses: np.ndarray) -> Information:
    responses = np.where(_counted_labels(pool, responses), responses, np.nan)
    return InformationOfOutcomes(point, pool.x, True, _frequency=pool.frequency, _responses=responses)


def require_informative(pool: Pool, observed: bool, has_y: bool = False) -> None:
    """Refuse a program and rows that have no Fisher information."""
    program = pool.path.program
    _require_unweighted(program)
    if caveat := tempering(program):
        raise ProgramError(f"{caveat} Pass the program without the scale.")
    require_present_rows(program, pool.x)
    if not has_y:
        warn_of_suspected_indicator(program)
        require_uncensored_response(program)
    if not observed:
        require_drawable(program)
    if pool.path.gaps and not program.generative:
        raise ValueError(likely_cause(pool))


def information_of(fit: Fit, pool: Pool, draws: int | None = None, rough: bool = False) -> Information:
    """At a fit, with the prior it was fitted with. Where x cannot be drawn, the rows stand in for p(x)."""
    require_present_rows(fit.program, pool.x)
    point = point_at(fit.prior_on(pool), pool.path, fit.leaves)
    try:
        if fit.program.generative:
            require_drawable(fit.program)
            draw(pool.path, fit.leaves, pool.x[:1], np.random.default_rng(0))
    except ProgramError:
        return _kind(point)(point, pool.x, True, _frequency=pool.frequency)
    return _kind(point)(point, pool.x, False, draws, _frequency=pool.frequency, _rough=rough)


@in_float64
def compare(
    fits: Mapping[str, Fit],
    X: Any,
    n_labeled: float | None = None,
    n_unlabeled: float | None = None,
    *,
    y: Targets = None,
    random_rows: Positions | None = None,
    sample_weight: ArrayLike | None = None,
) -> pd.DataFrame:
    """What each fitted program promises, with its prior, at these counts (by default, those it was fitted on).

    Each promise is for labels picked at random, and assumes that its own program is right. A program gains much where
    its labels alone do badly, so rank by `log_loss`, which is measured on held-out labels if you pass `y`. The promises
    count a row with a `OneOf` as unlabeled, and its log loss is that of the classes that it leaves open.

    Args:
        y: the labels that the fits were made on. It may also stand third, as in the other verbs.
        random_rows, sample_weight: as in `sp.value`.

    Example:
        >>> import ssl_prob as sp
        >>> from sklearn.datasets import load_iris
        >>> X, species = load_iris(return_X_y=True)
        >>> y = [name if i % 5 == 0 else None for i, name in enumerate(species)]
        >>> fits = {"tied": sp.fit(sp.models.gaussian("tied"), X, y), "logistic": sp.fit(sp.models.logistic(), X, y)}
        >>> sp.compare(fits, X)["kind"].tolist()
        ['generative', 'discriminative']
    """
    if not isinstance(fits, Mapping):
        raise TypeError(f'fits must give each fit a name, as in {{"mine": fit, ...}}, not be a {type(fits).__name__}.')
    if y is None and n_labeled is not None and np.ndim(n_labeled):
        y, n_labeled = n_labeled, None
    if y is None and random_rows is not None:
        raise ValueError("random_rows says which labels to score, so it needs y.")
    rows = {}
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            wanted = "one tag, fit.by_tag[tag]" if isinstance(fit, TagsFit) else "a program"
            wanted += ", without guesses" if getattr(fit, "guesses", ()) else ""
            raise TypeError(f"{name!r} is not the fit of one program. Pass what sp.fit returned for {wanted}.")
        _require_unweighted(fit.program)
        if caveat := tempering(fit.program):
            warn(f"{caveat} The promises of {name!r} are left blank.")
            size = fit.prior_on(fit.pool(X)).size
            rows[name] = {"kind": fit.kind, "parameters": size} | dict.fromkeys(PROMISES, np.nan)
            continue
        info = _information_to_compare(fit, X, y, sample_weight)
        counts = (
            fit.n_labeled if n_labeled is None else n_labeled,
            fit.n_unlabeled + fit.n_partial if n_unlabeled is None else n_unlabeled,
        )
        rows[name] = {
            "kind": fit.kind,
            "parameters": len(info.names),
            "risk_labeled_only": info.risk(counts[0], 0, prior=True),
            "risk": info.risk(*counts, prior=True),
            "risk_error": info.risk_error(*counts, prior=True),
            "gain_ratio": info.gain_ratio(*counts, prior=True),
            "equivalent_labels": info.equivalent_labels(*counts, prior=True),
            "method": info.method,
        }
    if any(fit.settings.integrate for fit in fits.values()):
        rows = {name: row | {"conditional_on": ", ".join(fits[name].settings.integrate)} for name, row in rows.items()}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")
    if y is None or not fits:
        return table
    return table.assign(**log_losses(fits, X, y, random_rows, sample_weight))


def _information_to_compare(fit: Fit, X: Any, y: Targets, sample_weight: ArrayLike | None) -> Information:
    given = fit.apply_weights(X, y, sample_weight)
    pool = fit.pool(given.X).with_frequency(given.frequency)
    if y is None or not fit.program.censored:
        return information_of(fit, pool)
    return _of_outcomes(point_at(fit.prior_on(pool), pool.path, fit.leaves), pool, fit.labels(given.y, len(pool)).codes)


def _kind(point: Point) -> Callable[..., Information]:
    if point.prior.program.indicator:
        return InformationNotAtRandom
    return partial(Information, _simulate=SimulatedFits)


def _require_unweighted(program: Program) -> None:
    """The information gives an estimate's variance only where the objective is a log likelihood."""
    if program.has_weights and program.response is not None and program.response.scaled:
        raise ProgramError(
            "Site 'y' is scaled, and the Fisher information does not give the errors of a weighted fit. For those of "
            "unweighted rows, pass the program without the scale. If a weight counts equal rows, use sample_weight."
        )


def tempering(program: Program) -> str | None:
    scaled = next((name for name, site in program.observed.items() if site.scaled), None)
    return scaled and (
        f"Site '{scaled}' is scaled, so the objective is no likelihood, and its information does not give the "
        "risk of a fit."
    )


def _require_in_support(point: Point) -> None:
    again = constrain(point.prior, point.u)
    for name, value in point.params.items():
        if not np.allclose(again[name], value, rtol=1e-4, atol=1e-6 * np.abs(value).max(initial=0)):
            raise ValueError(
                f"params[{name!r}] is outside the support of its site. Give values on the site's own scale: "
                "positive scales, probabilities that sum to 1."
            )
