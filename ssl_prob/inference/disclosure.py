"""Where the fit of one program would give training rows away. Its estimates are as asked, so none is rounded."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from ssl_prob.program.prior import prior_of
from ssl_prob.program.program import Program
from ssl_prob.program.trace import Params
from ssl_prob.storage import archive

MOST_ROWS = 500  # that are made up


def prior_holds_rows(program: Program, statistics: list[np.ndarray], n_rows: int) -> bool:
    """Whether a prior's statistics have an entry for each row, or pick rows out, as `x[:3]` does."""
    if n_rows >= 10 and n_rows != program.n_columns and any(n_rows in np.shape(value) for value in statistics):
        return True
    x = np.random.default_rng(0).uniform(0.5, 2.5, (min(n_rows, MOST_ROWS), program.n_columns))
    of_x = jax.device_get(prior_of(program, x).statistics)
    of_shifted = jax.device_get(prior_of(program, np.roll(x, 1, axis=0)).statistics)
    if not all(np.allclose(one, other, equal_nan=True) for one, other in zip(of_x, of_shifted, strict=True)):
        return True
    copied = np.isin(x, np.concatenate([np.zeros(0), *map(np.ravel, of_x)]))
    return program.n_columns > 1 and len(x) >= 10 and bool(copied.all(1).any())


def require_no_lone_class(parts: Iterable[Any]) -> None:
    """Refuse a built-in mixture whose parameters are rows. The members that "auto" makes are rounded instead."""
    for fit in (part.fit for part in parts):
        if not archive.is_record(fit.model) or fit.features is not fit.features.base:
            continue
        lone = _lone_class(fit.params, fit.n_labeled + fit.n_partial + fit.unlabeled_weight * fit.n_unlabeled)
        if lone is not None:
            raise ValueError(
                f"The class {fit.classes.tolist()[lone]!r}, or a component of it, rests on one or two rows, which "
                'could be read from its parameters in the file. Label more rows of it, or fit "auto".'
            )


def _lone_class(params: Params, total: float) -> int | None:
    """Return the position of a built-in mixture's class that rests on too few of the `total` rows, if there is one.

    The mean of one row is that row, and a mean and a variance give two rows back.
    """
    if "share" not in params:
        return None
    own_spread = np.ndim(params.get("covariance", 0)) == 3 or np.ndim(params.get("variance", 0)) == 2
    for position, size in enumerate(_sizes(params["share"], total)):
        weight = params["weight"][position] if "weight" in params else params.get(f"weight_{position}", np.ones(1))
        sizes = _sizes(weight, size)
        if ((sizes > 0.5) & (sizes < (2.5 if own_spread else 1.5))).any():
            return position
    return None


def _sizes(shares: np.ndarray, total: float) -> np.ndarray:
    """Undo add-one smoothing."""
    return np.asarray(shares) * (total + len(shares)) - 1
