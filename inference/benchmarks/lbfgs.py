"""The package's L-BFGS beside SciPy's L-BFGS-B, on the same compiled objective and from the same start.

    OPENBLAS_NUM_THREADS=1 python -m inference.benchmarks.lbfgs

SciPy gets the same memory and relative tolerance, and no limit that binds before 20,000 evaluations. It runs twice: in
the prior's units, and in the diagonal metric that the package measures. "Short" is the distance in nats below the best
value that any found, and "to 0.01" the evaluations until a run was that close to it. The time is in CPU-seconds
without compiling, the median of interleaved repeats, so other work on the machine matters little.

The tables are scikit-learn's copies of the UCI breast cancer and wine data, in their own units. The rest is synthetic.
"""

import time
from collections.abc import Callable, Iterator

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy.optimize import minimize
from scipy.sparse import csr_array
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.preprocessing import normalize

import ssl_prob as sp
from inference.benchmarks.workloads import gaussian_rows, non_conjugate
from models.neural_network import neural_network
from models.student_t import student_t
from ssl_prob.inference.estimate import MAX_STEPS, TOL, Settings, weighted
from ssl_prob.inference.objective import Objective
from ssl_prob.inference.solvers import lbfgs
from ssl_prob.inference.solvers.map import coordinates
from ssl_prob.inference.solvers.start import start
from ssl_prob.labels.evidence import UNLABELED, Likelihoods
from ssl_prob.program.checks.bind import bind
from ssl_prob.program.prior import prior_of
from ssl_prob.program.reading.read import read, specialised
from ssl_prob.runtime.precision import in_float64

REPEATS, MOST_EVALUATIONS = 3, 20_000


def documents(n: int = 5000, words: int = 20_000, length: int = 80) -> tuple[csr_array, np.ndarray]:
    """Word counts by Zipf's law, in rows of length 1."""
    rng = np.random.default_rng(0)
    columns = (words ** rng.random(n * length)).astype(int)
    x = csr_array(normalize(csr_array((np.ones(n * length), (np.repeat(np.arange(n), length), columns)), (n, words))))
    score = x @ rng.normal(size=words)
    return x, (score - np.median(score) > 0.1 * rng.logistic(size=n)).astype(int)


def regression(prior: dist.Distribution) -> Callable:
    """Logistic regression as a user writes it, with a prior that knows nothing of the columns' units."""

    def model(x, y=None):
        w = numpyro.sample("w", prior.expand([x.shape[1]]).to_event(1))
        intercept = numpyro.sample("intercept", dist.Normal(0.0, 10.0))
        with numpyro.plate("rows", x.shape[0]):
            numpyro.sample("y", dist.Bernoulli(logits=x @ w + intercept), obs=y)

    return model


def problems() -> Iterator[tuple[str, Callable, np.ndarray | csr_array, np.ndarray]]:
    cancer, (wine, cultivar) = load_breast_cancer(return_X_y=True), load_wine(return_X_y=True)
    few = np.where(np.arange(len(wine)) % 6, UNLABELED, cultivar)
    yield "dense logistic, 20,000 x 64", sp.models.logistic(), *gaussian_rows(20_000, 64, 0, spread=0.3)[:2]
    yield "dense logistic, breast cancer", sp.models.logistic(), *cancer
    yield "sparse logistic, 5,000 x 20,000", sp.models.logistic(prior_scale=30**0.5), *documents()
    yield "Student t mixture, wine", student_t, wine, few
    yield "network, wine", neural_network, wine, cultivar
    yield "network, breast cancer", neural_network, *cancer
    yield "logistic with a fixed normal prior, breast cancer", regression(dist.Normal()), *cancer
    yield "normal mixture with fixed priors, wine", non_conjugate, wine, few
    units = np.where(np.arange(30) == 3, 1000, 1)  # the area is then about 650,000, as a house's price might be
    yield "the fixed normal prior, with one large column", regression(dist.Normal()), cancer[0] * units, cancer[1]
    yield "the normal mixture, with one large column", non_conjugate, wine * np.r_[np.ones(12), 1000], few


def by_scipy(function: lbfgs.Function, u: np.ndarray, scale: np.ndarray) -> None:
    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = function(u + scale * z)
        return -value, -scale * gradient

    limits = {"maxiter": MOST_EVALUATIONS, "maxfun": MOST_EVALUATIONS, "maxls": 50}
    options = {"maxcor": 20 if len(u) <= lbfgs.MAX_DENSE else 8, "ftol": TOL, "gtol": 0} | limits
    minimize(loss, np.zeros_like(u), jac=True, method="L-BFGS-B", options=options)


def run(solver: Callable[[lbfgs.Function], object], objective: Objective) -> tuple[float, np.ndarray]:
    """The time, and the best value so far at each evaluation."""
    values = []

    def recorded(u: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(u)
        values.append(value)
        return value, gradient

    started = time.process_time()
    solver(recorded)
    return time.process_time() - started, np.fmax.accumulate(values)


@in_float64
def compare(model: Callable, x: np.ndarray | csr_array, y: np.ndarray) -> None:
    program = read(specialised(model, (0,) * x.shape[1]), x.shape[1], int(y.max()) + 1)
    objective = weighted(prior_of(program, x), bind(program, x, training=True), Likelihoods(y), Settings())
    u, scale = jax.device_get(coordinates(objective.prior, start(objective, np.random.default_rng(0))))
    strongly_concave = objective.path.name == "linear"  # as `full_batch` finds for these programs
    solvers = {
        "ssl_prob": lambda f: lbfgs.maximise(f, u, scale, MAX_STEPS, TOL, strongly_concave=strongly_concave),
        "SciPy": lambda f: by_scipy(f, u, scale),
        "SciPy, our metric": lambda f: by_scipy(f, u, lbfgs.measure(f, u, scale, dense=False)),
    }
    run(solvers["ssl_prob"], objective)  # compiles
    rounds = [{name: run(solver, objective) for name, solver in solvers.items()} for _ in range(REPEATS)]
    best = max(values[-1] for _, values in rounds[0].values())
    for name, (_, values) in rounds[0].items():
        seconds, near = np.median([runs[name][0] for runs in rounds]), np.flatnonzero(values > best - 0.01)
        reached = near[0] + 1 if len(near) else "never"
        print(f"  {name:20}{len(values):12}{reached:>9}{seconds:9.3f}{best - values[-1]:10.1e}", flush=True)


if __name__ == "__main__":
    print(f"{'':22}{'evaluations':>12}{'to 0.01':>9}{'CPU s':>9}{'short':>10}")
    for title, *problem in problems():
        print(title)
        compare(*problem)
