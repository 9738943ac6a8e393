"""Maximise the marginal objective, and find the parameters that end on the edge of their range."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from numpyro.distributions import constraints

from ssl_prob.inference.effects.joint import Sites
from ssl_prob.inference.effects.marginal import Marginal, marginal_of, require_mode
from ssl_prob.inference.objective import Objective
from ssl_prob.inference.solver import Estimate, Stop
from ssl_prob.inference.solvers import lbfgs
from ssl_prob.inference.solvers.map import coordinates
from ssl_prob.program.prior import constrain, spread
from ssl_prob.program.trace import Params

ROUNDING = 1e-13
ATTEMPTS = 4
FLAT, STEEP = 1e-3, 10.0  # nats
OUTWARD, INWARD = 3.0, np.arange(1.5, 30, 1.5)  # steps in an unconstrained coordinate
LARGEST_SCALE = 16  # entries of a site that is looked at for an edge


class Edge(NamedTuple):
    site: str
    zero: bool  # a positive site has run to zero
    better: np.ndarray | None  # a θ further inside with a higher objective


def maximise_marginal(
    sites: Sites, objective: Objective, params: Params, max_steps: int, tol: float
) -> Estimate[Params]:
    """The estimate holds the effects' conditional modes."""
    prior, marginal = objective.prior, marginal_of(sites, objective, params)
    require_mode(marginal)
    theta, history = marginal.best[marginal.fixed], [marginal.best_value]
    if not len(theta) or not np.isfinite(history[0]):
        reason = Stop.NO_PARAMETERS if np.isfinite(history[0]) else Stop.NOT_FINITE
        return Estimate(jax.device_get(constrain(prior, marginal.best)), history, reason is Stop.NO_PARAMETERS, reason)
    scale = np.asarray(coordinates(prior, params)[1])[marginal.fixed]
    for _ in range(ATTEMPTS):
        found = lbfgs.maximise(marginal, theta, scale, max_steps + 1 - len(history), tol, ROUNDING)
        theta, history = found.params, history + found.history[1:]
        params = jax.device_get(constrain(prior, marginal.at(theta)[2]))
        if not found.converged:
            break
        again = marginal_of(sites, objective, params, marginal.reads)
        if again.reads.nnz > marginal.reads.nnz or again.rule.exact < marginal.rule.exact:  # the start hid something
            marginal = again
        elif better := [edge.better for edge in edges(marginal, theta) if edge.better is not None]:
            theta = better[0]
        else:
            break
    else:  # a better point is known
        return Estimate(params, history, False, Stop.MAX_STEPS)
    return Estimate(params, history, found.converged, found.reason)


def edges(marginal: Marginal, theta: np.ndarray) -> Iterator[Edge]:
    """Coordinates along which the objective is flat on one side only.

    In the log of a scale it is flat near zero whether or not the maximum lies there, so the other side is searched.
    """
    prior, top = marginal.problem.prior, marginal(theta)[0]
    spreads = jax.device_get(spread(prior, constrain(prior, marginal.with_fixed(theta))))
    for name, support in zip(prior.program.parameters, prior.supports, strict=True):
        held_back = support is type(constraints.real) and np.isfinite(spreads[name]).all()
        if name in marginal.sites or held_back or spreads[name].size > LARGEST_SCALE:
            continue
        for position, sign in ((j, sign) for j in prior.positions([name]) for sign in (-1, 1)):
            outward = sign * (marginal.fixed == position)
            if not abs(marginal(theta + OUTWARD * outward)[0] - top) < FLAT:
                continue
            values = []
            for step in INWARD:
                values.append(marginal(theta - step * outward)[0])
                if values[-1] < top - STEEP:
                    break
            if max(values) > top + FLAT:
                yield Edge(name, False, theta - INWARD[np.argmax(values)] * outward)
            elif values[-1] < top - 100 * FLAT:
                yield Edge(name, sign < 0 and support is type(constraints.positive), None)
