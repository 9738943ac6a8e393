"""A fit's posterior in ArviZ's format."""

from numbers import Integral
from typing import Any

import jax
import numpy as np

from ssl_prob.errors import warn
from ssl_prob.fitted import Fit, require_finite
from ssl_prob.inference import posterior
from ssl_prob.inference.estimate import Settings, is_labeled, weighted
from ssl_prob.precision import in_float64
from ssl_prob.program.trace import LABEL

MAX_NUMBERS = 2**27  # in the draws of the parameters, and in those of the log-likelihoods: 1 GiB each


@in_float64
def to_arviz(
    fit: Fit,
    X: Any,
    y: Any,
    method: str = "laplace",
    *,
    draws: int = 1000,
    chains: int = 4,
    warmup: int = 500,
    pointwise: str = "labels",
    seed: int = 0,
) -> Any:
    """The posterior of `fit`'s program given these rows: InferenceData on ArviZ 0.x, a DataTree on 1.x.

    Args:
        method: "laplace", a normal at the mode in unconstrained coordinates, or "nuts".
        draws, chains, warmup: `draws` are kept from each chain; NUTS first adapts for `warmup` steps.
        pointwise: what `loo` and `compare` leave out. "labels": log p(y | x) of each labeled row, which
            compares any two models. "rows": every term of `fit.log_likelihood`.
    """
    _check(method, pointwise, draws=(draws, 4), chains=(chains, 1), warmup=(warmup, 0), seed=(seed, 0))
    pool = fit._pool(X)
    codes, prior = fit._codes(y, len(pool)), fit._prior_on(pool)
    labeled = is_labeled(prior.program, codes)
    scored = np.flatnonzero(labeled | (pointwise == "rows" and prior.program.generative))
    if not len(scored):
        raise ValueError('No row is labeled. Pass the labels as y or, for a generative model, use pointwise="rows".')
    if chains * draws * max(prior.size, len(scored)) > MAX_NUMBERS:
        raise ValueError(
            f"{chains * draws:,} draws of {prior.size:,} parameters and {len(scored):,} log-likelihoods need over "
            "1 GiB. Lower `draws` or `chains`, or use fewer columns."
        )
    if fit._settings.class_shares is not None or fit._settings.hard:
        warn("class_shares and hard assignments define no posterior, so these draws are from the model without them.")

    objective = weighted(prior, pool, codes, Settings(unlabeled_weight=fit._settings.unlabeled_weight))
    require_finite(np.array([objective.expect(fit.params)[0]]), pool)
    target = posterior.Target.of(objective)
    if method == "laplace":
        found = posterior.laplace(target, fit.params, chains, draws, seed)
    else:
        found = posterior.nuts(target, fit.params, chains, draws, warmup, seed)

    u = found.u.reshape(chains * draws, -1)
    sites = jax.device_get(posterior.constrained(prior, u))
    terms = posterior.pointwise(weighted(prior, pool.take(scored), codes[scored], Settings()), u, pointwise == "labels")
    if not np.isfinite(terms).all():
        warn('Some draws give a row no finite likelihood, so loo will fail. Use method="nuts", or firmer priors.')

    def by_chain(values: np.ndarray) -> np.ndarray:
        return np.array(values).reshape(chains, draws, *values.shape[1:])

    return _assemble(
        {name: by_chain(sites[name]) for name in fit.params}, by_chain(terms), found.statistics, scored, codes[scored]
    )


def _check(method: str, pointwise: str, **numbers: tuple[int, int]) -> None:
    if method not in ("laplace", "nuts"):
        raise ValueError(f'method must be "laplace" or "nuts", not {method!r}.')
    if pointwise not in ("labels", "rows"):
        raise ValueError(f'pointwise must be "labels" or "rows", not {pointwise!r}.')
    for name, (value, least) in numbers.items():
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _assemble(sites: dict, terms: np.ndarray, statistics: dict, rows: np.ndarray, codes: np.ndarray) -> Any:
    """ArviZ 0.x and 1.x read `from_dict`'s arguments differently, but agree on a tree of datasets."""
    import arviz as az
    import xarray as xr

    groups = {
        "posterior": az.dict_to_dataset(sites),
        "log_likelihood": az.dict_to_dataset({LABEL: terms}, dims={LABEL: ["row"]}, coords={"row": rows}),
        "observed_data": xr.Dataset({LABEL: ("row", codes)}, {"row": rows}),
    }
    if statistics:
        groups["sample_stats"] = az.dict_to_dataset(statistics)
    tree = xr.DataTree.from_dict(groups)
    return az.from_datatree(tree) if hasattr(az, "from_datatree") else tree
