"""A factor analyser with explicit factors: sp.fit against NumPyro's SVI on the same program.

SVI cannot integrate the factors out, so it gets an amortised guide whose family holds the exact posterior. A
mean-field guide for each row would stop short of the optimum.
"""

import runpy
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.infer import TraceEnum_ELBO
from numpyro.infer.autoguide import AutoDelta

from inference.benchmarks import against_svi
from inference.benchmarks.against_svi import Case, Peer

CLASSES, FACTORS = 2, 2


def posterior(x: Any, y: Any, weights: dict[str, Any]) -> None:
    with numpyro.plate("rows", x.shape[0]):
        if y is None:
            logits = x @ weights["class slope"] + weights["class offset"]
            y = numpyro.sample("y", dist.Categorical(logits=logits), infer={"enumerate": "parallel"})
        mean = x @ weights["slope"] + weights["offset"][y]
        numpyro.sample("factors", dist.MultivariateNormal(mean, scale_tril=weights["scale"]))


def peer(case: Case, parameters: list[str]) -> Peer:
    point, d = AutoDelta(lambda: against_svi.from_prior(case, parameters)), case.x.shape[1]
    labeled = ~np.isnan(case.y)
    means = np.array([case.x[labeled & (case.y == k)].mean(0) for k in range(CLASSES)])
    # It starts from the labeled rows' means and principal components. From random loadings it ends on a lower peak.
    residuals = case.x[labeled] - means[case.y[labeled].astype(int)]
    _, lengths, axes = np.linalg.svd(residuals / np.sqrt(labeled.sum()), full_matrices=False)
    loadings = lengths[:FACTORS, None] * axes[:FACTORS]
    start = {"loc": means, "loadings": loadings, "noise": np.ones(d), "share": np.full(CLASSES, 1 / CLASSES)}
    point.init_loc_fn = numpyro.infer.init_to_value(values={name: jnp.asarray(value) for name, value in start.items()})
    starts = {
        "class slope": jnp.asarray(means.T / case.x.var(0)[:, None]),
        "class offset": jnp.asarray(-0.5 * (means**2 / case.x.var(0)).sum(1)),
        "slope": jnp.zeros((d, FACTORS)),
        "offset": jnp.zeros((CLASSES, FACTORS)),
    }

    def guide() -> None:
        point()
        weights = {name: numpyro.param(name, start) for name, start in starts.items()}
        weights["scale"] = numpyro.param("scale", jnp.eye(FACTORS), constraint=dist.constraints.lower_cholesky)
        for prefix, (x, y) in against_svi.parts(case).items():
            with handlers.scope(prefix=prefix):
                posterior(jnp.asarray(x), y, weights)

    return Peer(
        lambda: against_svi.on_all_rows(case, parameters), guide, TraceEnum_ELBO(max_plate_nesting=1), point.median
    )


def simulated(rows: int, columns: int) -> Case:
    rng = np.random.default_rng(0)
    truth, means = rng.integers(CLASSES, size=rows), rng.normal(0, 0.7, (CLASSES, columns))
    x = means[truth] + rng.normal(size=(rows, FACTORS)) @ rng.normal(size=(FACTORS, columns))
    x += rng.normal(size=x.shape) * rng.uniform(0.5, 1.5, columns)
    program = runpy.run_path(str(Path(__file__).parents[2] / "models" / "factor_analyser.py"))["factor_analyser"]
    return Case(f"{rows:,} x {columns}", program, x, np.where(np.arange(rows) < 50, truth, np.nan), peer, 5000)


if __name__ == "__main__":
    against_svi.main([simulated(2000, 10)], "factor_analyser", __doc__)
