"""Random programs from the pieces that people use, and their density by brute force.

`python -m tests.generated FIRST LAST` checks those seeds, and prints a line for each program that is not in order.
"""

import contextlib
import functools
import itertools
import sys
import warnings
from collections import Counter
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.contrib.control_flow import cond, scan
from numpyro.distributions import constraints, transforms
from numpyro.infer.reparam import LocScaleReparam, TransformReparam
from numpyro.infer.util import compute_log_probs
from scipy.special import log_softmax, logsumexp

from ssl_prob.inference.estimate import Settings, weighted
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.checks.bind import bind, require_finite
from ssl_prob.program.checks.masks import hidden_labels
from ssl_prob.program.checks.verify import verify
from ssl_prob.program.prior import constrain, prior_of
from ssl_prob.program.reading.read import read
from ssl_prob.runtime.compiling import _compiler_options
from ssl_prob.runtime.precision import in_float64

N = 7  # rows; no other axis has this size
REAL, POSITIVE, COUNT, FLAG, CODE, GROUP, WEIGHT, STEPS = slice(0, 2), 2, 3, 4, 5, 6, 7, slice(8, 10)
sample = numpyro.sample


def event(distribution, shape):
    return distribution.expand(shape).to_event(len(shape))


def in_plates(name, shape, c):
    with numpyro.plate_stack(name, shape):
        return sample(name, dist.Normal(0.0, c))


def reparameterised(name, shape, c):
    with handlers.reparam(config={name: LocScaleReparam(c % 1)}):
        return sample(name, event(dist.Normal(0.5, sample(f"{name}_scale", dist.HalfNormal(1.0))), shape))


def through_base(name, shape, c):
    with handlers.reparam(config={name: TransformReparam()}):
        return sample(name, dist.TransformedDistribution(event(dist.Normal(), shape), transforms.AffineTransform(1, c)))


def random_walk(name, shape, c):
    def step(last, _):
        value = sample(name, event(dist.Normal(last, c), shape[1:]))
        return value, value

    return scan(step, jnp.zeros(shape[1:]), None, length=shape[0])[1]


def shifted(base):
    return lambda name, shape, c: sample(name, dist.TransformedDistribution(event(base(), shape), affine(c)))


def affine(c):
    return transforms.AffineTransform(-1.0, c)


LOCATIONS = {
    "normal": lambda name, shape, c: sample(name, event(dist.Normal(0.0, c), shape)),
    "plates": in_plates,
    "uniform": lambda name, shape, c: sample(name, event(dist.Uniform(c - 3, c), shape)),
    "truncated": lambda name, shape, c: sample(name, event(dist.TruncatedNormal(0.0, 1.0, low=-c), shape)),
    "shifted beta": shifted(lambda: dist.Beta(2.0, 3.0)),
    "shifted half-normal": shifted(dist.HalfNormal),
    "reparam": reparameterised,
    "transform reparam": through_base,
    "param": lambda name, shape, c: numpyro.param(name, jnp.zeros(shape)),
    "bounded param": lambda name, shape, c: numpyro.param(name, jnp.zeros(shape), constraint=constraints.less_than(c)),
    "scaled prior": lambda name, shape, c: handlers.scale(sample, c)(name, event(dist.Laplace(0.0, 1.0), shape)),
    "masked prior": lambda name, shape, c: sample(name, event(dist.Normal(), shape).mask(False)),
    "random walk!": random_walk,
}
SCALES = {
    "half-normal": lambda name, c: sample(name, dist.HalfNormal(c)),
    "bounded": lambda name, c: sample(name, dist.Uniform(c / 2, c / 2 + 1)),
    "variance": lambda name, c: jnp.sqrt(sample(name, dist.InverseGamma(2.0, c))),
    "positive param": lambda name, c: numpyro.param(name, 1.0, constraint=constraints.positive),
    "fixed": lambda name, c: c,
}
# What is added to a mean or to a logit. `effect` has an entry for each group.
SHIFTS = {
    "none": lambda x, effect, c: jnp.zeros(len(x)),
    "index": lambda x, effect, c: effect[x[:, GROUP].astype(int)],
    "take": lambda x, effect, c: jnp.take(effect, x[:, GROUP].astype(jnp.int32)),
    "vmapped index": lambda x, effect, c: jax.vmap(lambda group: effect[group])(x[:, GROUP].astype(int)),
    "jitted index": lambda x, effect, c: jax.jit(lambda g: (effect * np.arange(3) * c + effect)[g])(
        x[:, GROUP].astype(int)
    ),
    "scanned index": lambda x, effect, c: jax.lax.map(lambda group: effect[group.astype(int)], x[:, GROUP]),
    "captured": lambda x, effect, c: jax.jit(lambda v: v @ np.array([c, -1.0]))(x[:, WEIGHT, None] * effect[:2]),
    "threshold": lambda x, effect, c: jnp.where(x[:, WEIGHT] > c, effect[0], effect[1]),
    "centred!": lambda x, effect, c: (x[:, WEIGHT] - x[:, WEIGHT].mean()) * effect[0],
}
HANDLERS = {
    "plain": lambda x, y, c: contextlib.nullcontext(),
    "mask": lambda x, y, c: handlers.mask(mask=x[:, WEIGHT] < 3),
    "scale": lambda x, y, c: handlers.scale(scale=c),
    "weights": lambda x, y, c: handlers.scale(scale=x[:, WEIGHT]),
    "class weights": lambda x, y, c: handlers.scale(scale=1.0 + (y > 0)),
}


def columns_plate(observe, x, m, s):
    with numpyro.plate("columns", 2, dim=-2):
        observe("real", dist.Normal(m.T, s), x[:, REAL].T, lambda seen: seen[:, REAL].T)


def by_column(observe, name, distribution, x, columns):
    observe(name, distribution, x[:, columns], lambda seen: seen[:, columns])


def component(observe, x, m, s):
    z = observe("z", dist.Bernoulli(logits=m[:, 0]), None, None)
    by_column(observe, "real", dist.Normal(m + z[:, None], s), x, REAL)


def markov_step(observe, m, s, suffix, last, column):
    z = observe(f"state{suffix}", dist.Bernoulli(logits=m[:, 0] + last), None, None)
    observe(f"step{suffix}", dist.Normal(m[:, 1] + z, s), column, None)
    return z, None


def markov_loop(observe, x, m, s):
    last = 0
    for t, column in enumerate(x[:, STEPS].T):
        last, _ = markov_step(observe, m, s, t, last, column)


def autoregression(observe, x, m, s):
    def step(last, column):
        observe("step", dist.Normal(m[:, 0] * last + m[:, 1], s), column, None)
        return column, None

    scan(step, jnp.zeros(len(x)), x[:, STEPS].T)


def branch(observe, x, m, s):
    def either(sign):
        return lambda _: observe("step", dist.Normal(sign * m[:, 0], s), x[:, 8], None)

    cond(jnp.asarray(s) > 1, either(1), either(-1), None)


def one(column, distribution, value=lambda v: v):
    return lambda observe, x, m, s: observe(
        f"column {column}", distribution(m, s), value(x[:, column]), lambda seen: seen[:, column]
    )


def whole(v):
    return v.astype(int)


def outliers(m, s):
    parts = [dist.Normal(m[:, 0], s), dist.Uniform(jnp.zeros(len(m)), 1.0)]
    return dist.MixtureGeneral(dist.Categorical(jnp.array([0.8, 0.2])), parts, support=constraints.real)


# Sites that observe x, given a mean m of shape (rows, 2) and a scale s. A program has at most one of each group.
OBSERVATIONS = [
    {
        "normal": lambda observe, x, m, s: by_column(observe, "real", dist.Normal(m, s), x, REAL),
        "student": lambda observe, x, m, s: by_column(observe, "real", dist.StudentT(4.0, m, s), x, REAL),
        "multivariate": lambda observe, x, m, s: observe(
            "real", dist.MultivariateNormal(m, s * jnp.eye(2) + 0.5), x[:, REAL], None
        ),
        "columns plate": columns_plate,
        "component": component,
    },
    {
        "lognormal": one(POSITIVE, lambda m, s: dist.LogNormal(m[:, 0], s)),
        "log": one(POSITIVE, lambda m, s: dist.Normal(m[:, 0], s), jnp.log),
        "clipped": one(POSITIVE, lambda m, s: dist.Normal(m[:, 0], s), lambda v: jnp.minimum(v, 1.5)),
        "gamma": one(POSITIVE, lambda m, s: dist.Gamma(1 + s, jnp.exp(m[:, 1]))),
        "outliers": one(POSITIVE, outliers),
    },
    {
        "poisson": one(COUNT, lambda m, s: dist.Poisson(jnp.exp(m[:, 0]))),
        "poisson, cast": one(COUNT, lambda m, s: dist.Poisson(jnp.exp(m[:, 0])), whole),
        "zero-inflated": one(COUNT, lambda m, s: dist.ZeroInflatedPoisson(0.2, jnp.exp(m[:, 1])), whole),
        "flag": one(FLAG, lambda m, s: dist.Bernoulli(logits=m[:, 1])),
        "flag, cast": one(FLAG, lambda m, s: dist.Bernoulli(jax.nn.sigmoid(m[:, 1])), whole),
        "code": one(CODE, lambda m, s: dist.Categorical(logits=jnp.pad(m, ((0, 0), (0, 1)))), whole),
        "ordinal": one(CODE, lambda m, s: dist.OrderedLogistic(m[:, 0], jnp.array([-1.0, 1.0])), whole),
    },
    {
        "autoregression": autoregression,
        "markov loop": markov_loop,
        "markov scan": lambda observe, x, m, s: scan(
            lambda last, column: markov_step(observe, m, s, "", last, column), jnp.zeros(len(x), int), x[:, STEPS].T
        ),
        "cond!": branch,
        "factor": lambda observe, x, m, s: observe(
            "step", dist.Unit(-jnp.abs(x[:, 8] - m[:, 0])), jnp.empty((len(x), 0)), None
        ),
    },
]
RESPONSES = {
    "classes": lambda eta, s, y: sample("y", dist.Categorical(logits=eta), obs=y),
    "probabilities": lambda eta, s, y: sample("y", dist.Categorical(jax.nn.softmax(eta)), obs=y),
    "binary": lambda eta, s, y: sample("y", dist.Bernoulli(logits=eta[:, 0]), obs=y),
    "regression": lambda eta, s, y: sample("y", dist.Normal(eta[:, 0], s), obs=y),
    "regression on a lognormal": lambda eta, s, y: sample("y", dist.LogNormal(eta[:, 0], s), obs=y),
    "regression on a log!": lambda eta, s, y: sample("y", dist.Normal(eta[:, 0], s), obs=jnp.log(y)),
}


class Case(NamedTuple):
    model: object
    pieces: list  # a name that ends in ! may be refused, and one that ends in !! must be
    n_classes: int  # 0 for a regression
    x: np.ndarray
    y: np.ndarray  # class indices with -1 for unlabeled, or responses


def generate(seed):
    rng, pieces = np.random.default_rng(seed), []

    def pick(table, usual=0.0):
        """The first entry with the extra chance `usual`. What may be refused is drawn less often."""
        odds = np.array([0.4 if name.endswith("!") else 1.0 for name in table])
        pieces.append(next(iter(table)) if rng.random() < usual else str(rng.choice(list(table), p=odds / odds.sum())))
        return table[pieces[-1]]

    generative, c = rng.random() < 0.6, float(rng.choice([1.0, 1.5, 2.0]))
    location, scale, shift = pick(LOCATIONS), pick(SCALES), pick(SHIFTS, 0.45 if generative else 0.1)
    indexes = "index" in pieces[-1] or pieces[-1] == "take"
    chosen = rng.choice(4, rng.integers(1, 3), replace=False) if generative else []
    sites = [(pick(OBSERVATIONS[i]), pick(HANDLERS, 0.65)) for i in chosen]
    response, on_y = None if generative else pick(RESPONSES), pick(HANDLERS, 0.85 if generative else 0.3)
    n_classes = 0 if "regression" in pieces[-2] else 2 if pieces[-2] == "binary" else int(rng.integers(2, 4))
    if generative and pieces[-1] not in ("plain", "mask"):
        pieces.append("scaled label!")
    for site, handler in itertools.pairwise(pieces.copy()):
        if site in ("markov loop", "markov scan", "component") and handler not in ("plain", "mask"):
            pieces.append("scaled latent!")
        if site in ("autoregression", "markov scan") and "weights" in handler:
            pieces.append("a scale that leaks from scan!")  # NumPyro keeps it among a trace's static data
    from_x, from_y = rng.random() < 0.2, rng.random() < 0.03
    pieces += ["prior from x"] * from_x + ["prior from y!"] * from_y

    def model(x, y=None, seen=None, weights=True):
        """The last two arguments serve the brute force: which cells are no gaps, and whether labels have weights."""

        def observe(handler, name, distribution, value, cells):
            distribution = distribution if seen is None or cells is None else distribution.mask(cells(seen))
            with numpyro.plate("rows", len(x)), handler(x, y, c):  # NumPyro itself allows no plate around scan
                return sample(name, distribution.to_event(int(distribution.batch_shape == (len(x), 2))), obs=value)

        centre = from_x * jnp.mean(x[:, STEPS]) + (jnp.mean(y) if from_y else 0.0)
        effect = sample("effect", event(dist.Normal(centre, 1.0), (3,)))
        table, s = location("table", (max(n_classes, 2), 2), c), scale("s", c)
        share = sample("share", dist.Dirichlet(jnp.full(n_classes, c))) if generative else None
        with numpyro.plate("rows", len(x)), on_y(x, y, c) if weights or generative else contextlib.nullcontext():
            if not generative:
                eta = x[:, REAL] @ table.T if c < 2 else x @ jnp.pad(table.T, ((0, 8), (0, 0)))
                response(eta + shift(x, effect, c)[:, None] * jnp.arange(1, len(table) + 1), s, y)
                return
            y = sample("y", dist.Categorical(share), obs=y)
        m = table[y] + shift(x, effect, c)[:, None] if shift is not SHIFTS["none"] else table[y]
        for site, handler in sites:
            site(functools.partial(observe, handler), x, m, s)

    x = np.c_[
        rng.normal(size=(N, 2)),
        rng.gamma(2.0, 0.7, N),
        rng.poisson(2.0, N),
        rng.integers(2, size=N),
        rng.integers(3, size=(N, 2)),
        rng.permutation(np.resize([1.0, 2.0, 5.0], N)),
        rng.normal(size=(N, 2)),
    ]
    if generative and rng.random() < 0.5:
        columns = [POSITIVE, COUNT, FLAG, CODE] + [0, 1] * ("multivariate" not in pieces)
        x[:, columns] = np.where(rng.random((N, len(columns))) < 0.25, np.nan, x[:, columns])
        pieces.append("gaps")
    if indexes and rng.random() < 0.25:
        row = rng.integers(N)
        x[row, GROUP], x[row, WEIGHT] = rng.choice([np.nan, -1, 3, 99]), 1.0  # a row that no mask leaves out
        pieces.append("unknown group!!")
    y = np.where(np.arange(N) < 4, np.arange(N) % n_classes, -1) if n_classes else rng.gamma(3.0, 0.5, N)
    return Case(model, pieces, n_classes, x, y)


def brute_force(case, params):
    """The objective, and log p(y | x), from NumPyro's densities on all the rows at every value of every latent."""
    x, seen = np.nan_to_num(case.x, nan=1.0), ~np.isnan(case.x)
    labels = np.maximum(case.y, 0)
    shapes = {}

    def note_latents():
        sites = handlers.trace(handlers.seed(case.model, 0)).get_trace(jnp.asarray(x), labels, seen)
        drawn = {name: site for name, site in sites.items() if site["type"] == "sample" and not site["is_observed"]}
        shapes.update({name: jnp.shape(site["value"]) for name, site in drawn.items()})

    jax.eval_shape(note_latents)
    latents = {name: shape[:-1] for name, shape in shapes.items() if N in shape}  # each is 0 or 1, for each step
    if any(shape != np.shape(params[name]) for name, shape in shapes.items() if name not in latents):
        return np.nan, np.nan
    options = [np.reshape(list(itertools.product([0, 1], repeat=int(np.prod(s)))), (-1, *s)) for s in latents.values()]
    picks = np.indices([len(option) for option in options]).reshape(len(options), int(np.prod([*map(len, options)])))
    states = {name: option[pick] for name, option, pick in zip(latents, options, picks, strict=True)}

    def terms(y, state, weights):
        values = params | {name: jnp.broadcast_to(value[..., None], shapes[name]) for name, value in state.items()}
        found = compute_log_probs(case.model, (jnp.asarray(x), y, seen, weights), {}, values, False)[0].values()
        by_row = sum(term.reshape(-1, N).sum(0) for term in found if N in term.shape)
        return by_row, sum(term.sum() for term in found if N not in term.shape)

    def summed(ys, weights):
        in_states = jax.vmap(lambda y, state: terms(y, state, weights), (None, 0), axis_size=picks.shape[1])
        by_row, prior = jax.vmap(in_states, (0, None))(ys, states)
        return jax.nn.logsumexp(by_row, 1), prior[0, 0]

    every = np.stack([labels, *(np.full(N, k) for k in range(case.n_classes))])
    quick = _compiler_options("little")
    (own, prior), (plain, _) = jax.jit(lambda ys: (summed(ys, True), summed(ys, False)), compiler_options=quick)(every)
    own, plain = np.array(own), np.array(plain)
    if not case.n_classes:
        return prior + own[0].sum(), None
    generative = "share" in params
    return prior + np.where(case.y >= 0, own[0], generative * logsumexp(own[1:], 0)).sum(), log_softmax(plain[1:].T, 1)


@in_float64
def outcome(seed):
    """ "equal" or "refused" if all is in order, and otherwise what went wrong."""
    case = generate(seed)
    try:
        program = read(case.model, case.x.shape[1], max(case.n_classes, 2))
        pool = bind(program, case.x, training=True)
        verify(pool)
        prior = prior_of(program, case.x)
        params = constrain(prior, np.random.default_rng(seed).normal(0, 0.7, prior.size))
        if "unknown group!!" in case.pieces and np.isnan(case.x[:, GROUP]).any():  # a product may carry the gap along
            require_finite(pool.log_joint(params).max(1), pool)
    except ValueError as error:
        named = "ite '" in str(error) or f"column {GROUP}" in str(error)
        allowed = named and any(piece.endswith("!") for piece in case.pieces)
        return "refused" if allowed else f"wrongly refused: {case.pieces}: {error}"
    objective, log_p = brute_force(case, params)
    labels = Likelihoods(case.y)
    labels = labels.without(hidden_labels(program, case.x, labels))  # as every verb does
    ours = weighted(prior, pool, labels, Settings()).expect(params)[0]
    if not np.isclose(ours, objective, rtol=1e-8) or not np.isfinite(ours) or "unknown group!!" in case.pieces:
        return f"silently wrong: {case.pieces}: the objective is {ours}, not {objective}"
    if case.n_classes and not np.allclose(log_softmax(pool.class_logits(params), 1), log_p, 1e-7, 1e-7):
        return f"silently wrong: {case.pieces}: the predictions differ"
    return "equal"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tally = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            result = outcome(seed)
        except Exception as error:
            result = f"crashed: {generate(seed).pieces}: {error!r:.300}"
        tally[result.partition(":")[0]] += 1
        if ":" in result:
            print(seed, result, flush=True)
        if seed % 50 == 49:
            jax.clear_caches()  # of the references, which the package does not compile
            print(seed, dict(tally), flush=True)
    print(dict(tally))
