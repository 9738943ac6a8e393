"""Chains as people write them, and their densities by brute force and by a forward algorithm in NumPy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from scipy.special import logsumexp
from scipy.stats import norm

sample = numpyro.sample


def table(name, *shape):
    return sample(name, dist.Dirichlet(jnp.full(shape, 2.0)).to_event(len(shape) - 1))


def weights(name, *shape):
    return sample(name, dist.Normal(0.0, 2.0).expand(shape).to_event(len(shape)))


def label(x, y, dim=-1):
    rows = numpyro.plate("rows", len(x), dim=dim)
    with rows:
        return rows, sample("y", dist.Bernoulli(0.5), obs=y if y is None or dim == -1 else y[:, None])


def gaussian(x, y=None, spelling="scan", k=2):
    """It starts as if from state 0."""
    move, level = table("move", 2, k, k), weights("level", k)
    rows, y = label(x, y)

    def step(last, column, t=""):
        with rows:
            state = sample(f"state{t}", dist.Categorical(move[y, last]), infer={"enumerate": "parallel"})
            sample(f"x{t}", dist.Normal(level[state], 1.0), obs=column)
        return state, None

    if spelling == "scan":
        scan(step, jnp.zeros(len(x), int), x.T)
        return
    last = 0
    for t in (range if spelling == "loop" else spelling)(x.shape[1]):
        last, _ = step(last, x[:, t], f"_{t}")


def forward(params, x):
    """log p(x, y) under `gaussian`, with gaps."""
    by_class = []
    for move in params["move"]:
        alpha, total = np.eye(len(move))[np.zeros(len(x), int)], np.log(0.5)
        for column in x.T:
            alpha = alpha @ move * np.nan_to_num(norm.pdf(column[:, None], params["level"]), nan=1.0)
            total, alpha = total + np.log(alpha.sum(1)), alpha / alpha.sum(1, keepdims=True)
        by_class.append(total)
    return np.transpose(by_class)


def simulated(params, n, steps, rng):
    classes, state, x = np.arange(n) % 2, np.zeros(n, int), np.zeros((n, steps))
    for t in range(steps):
        state = (params["move"][classes, state].cumsum(1) < rng.random((n, 1))).sum(1)
        x[:, t] = params["level"][state] + rng.normal(size=n)
    return x, classes


def initial_state(x, y=None):
    """The first state is sampled before the scan, and each class has its own levels."""
    first, move, level = table("first", 2), table("move", 2, 2), weights("level", 2, 2)
    rows, y = label(x, y)
    with rows:
        state = sample("start", dist.Categorical(first))

    def step(last, column):
        with rows:
            state = sample("state", dist.Categorical(move[last]))
            sample("x", dist.Normal(level[y, state], 1.0), obs=column)
        return state, None

    scan(step, state, x.T)


def autoregressive(x, y=None):
    """Backwards in time, with a covariate in the first column."""
    stay, slope = weights("stay", 2, 2), weights("slope", 2)
    rows, y = label(x, y)

    def step(carry, column):
        with rows:
            state = sample("state", dist.Bernoulli(logits=stay[y, carry[0]] * x[:, 0]))
            value = sample("x", dist.Normal(jnp.tanh(slope[state]) * carry[1], 1.0), obs=column)
        return (state, value), None

    scan(step, (jnp.zeros(len(x), int), jnp.zeros(len(x))), x[:, 1:].T)


def with_lengths(x, y=None):
    """As in NumPyro's example: two channels in a plate of their own, and a mask from the lengths in the last column."""
    move, rate = table("move", 2, 2, 2), weights("rate", 2, 2)
    rows, y = label(x, y, dim=-2)

    def step(carry, values):
        last, t = carry
        with rows, handlers.mask(mask=(t < x[:, -1])[:, None]):
            state = sample("state", dist.Categorical(move[y, last]))
            with numpyro.plate("channels", 2, dim=-1):
                sample("x", dist.Normal(rate[state.squeeze(-1)], 1.0), obs=values)
        return (state, t + 1), None

    scan(step, (jnp.zeros((len(x), 1), int), 0), x[:, :-1].reshape(len(x), -1, 2).swapaxes(0, 1))


def coupled(x, y=None):
    a, b, level = table("a", 2, 2, 3, 2), table("b", 2, 3, 3), weights("level", 2, 3)
    rows, y = label(x, y)

    def step(last, column):
        with rows:
            u = sample("u", dist.Categorical(a[y, last[0], last[1]]))
            v = sample("v", dist.Categorical(b[last[0], last[1]]))
            sample("x", dist.Normal(level[u, v], 1.0), obs=column)
        return (u, v), None

    scan(step, (jnp.zeros(len(x), int),) * 2, x.T)


def second_order(x, y=None):
    """It declares no history, keeps its last two states in one array, and looks back only where x is large."""
    move, level = table("move", 2, 2, 2, 2), weights("level", 2)
    rows, y = label(x, y)

    def step(last, column):
        with rows:
            state = sample("state", dist.Categorical(move[y, last[0], jnp.where(x[:, 0] > 1, last[1], 0)]))
            sample("x", dist.Normal(level[state], 1.0), obs=column)
        return jnp.stack([state, last[0]]), None

    scan(step, jnp.zeros((2, len(x)), int), x[:, 1:].T)


def states_first(x, y=None):
    """The scan only draws the states. A mixture's component bears on all of them."""
    move, level = table("move", 2, 2, 2), weights("level", 2, 2)
    rows, y = label(x, y)
    with rows:
        component = sample("component", dist.Bernoulli(0.3))

    def step(last, _):
        with rows:
            state = sample("state", dist.Categorical(move[y, last]))
        return state, state

    states = scan(step, jnp.zeros(len(x), int), None, length=x.shape[1])[1]
    with rows:
        sample("x", dist.Normal(level[component, states].T, 1.0).to_event(1), obs=x)


def correlated(x, y=None):
    move, level, noise = table("move", 2, 2, 2), weights("level", 2, 2), jnp.exp(weights("noise", 2))
    rows, y = label(x, y)

    def step(last, values):
        with rows:
            state = sample("state", dist.Categorical(move[y, last]))
            covariance = noise[state][:, None, None] * jnp.eye(2) + 0.5
            sample("x", dist.MultivariateNormal(jax.nn.one_hot(state, 2) @ level, covariance), obs=values)
        return state, None

    scan(step, jnp.zeros(len(x), int), x.reshape(len(x), -1, 2).swapaxes(0, 1))


def each_column(x, y=None):
    """No chain: a latent for each column, with values from 1."""
    level = weights("level", 2, 4, x.shape[1])
    rows, y = label(x, y, dim=-2)
    with rows, numpyro.plate("columns", x.shape[1], dim=-1) as j:
        kind = sample("kind", dist.DiscreteUniform(1, 3))
        sample("x", dist.Normal(level[y, kind, j], 1.0), obs=x)


def chain_a_channel(x, y=None):
    move, level = table("move", 2, 2, 2), weights("level", 2)
    rows, y = label(x, y, dim=-2)

    def step(last, values):
        with rows, numpyro.plate("channels", 2, dim=-1):
            state = sample("state", dist.Categorical(move[y, last]))
            sample("x", dist.Normal(level[state], 1.0), obs=values)
        return state, None

    scan(step, jnp.zeros((len(x), 2), int), x.reshape(len(x), -1, 2).swapaxes(0, 1))


def brute_force(model, params, x):
    """log p(x, y), from NumPyro's own densities at every joint value of the latents."""

    params = jax.tree.map(jnp.asarray, params)

    def sites(row, y, values):
        with handlers.trace() as trace, handlers.seed(rng_seed=0), handlers.substitute(data=params | values):
            model(row[None], y[None])
        return {name: site for name, site in trace.items() if site["type"] == "sample" and name not in params}

    def density(row, y, values):
        return sum(site["fn"].log_prob(site["value"]).sum() for site in sites(row, y, values).values())

    latents = {}

    def note(row, y):
        for name, site in sites(row, y, {}).items():
            if not site["is_observed"]:
                sizes = {"kind": [1, 2, 3], "v": [0, 1, 2]}.get(name, [0, 1])
                values = list(itertools.product(sizes, repeat=site["value"].size))
                latents[name] = np.reshape(values, (-1, *site["value"].shape))

    jax.eval_shape(note, x[0], np.zeros((), int))
    picks = np.indices([len(values) for values in latents.values()]).reshape(len(latents), -1)
    every = {name: values[pick] for (name, values), pick in zip(latents.items(), picks, strict=True)}
    by_class = jax.vmap(jax.vmap(density, (None, None, 0)), (None, 0, None))
    return logsumexp(jax.jit(jax.vmap(by_class, (0, None, None)))(x, np.arange(2), every), axis=2)
