"""Check that a guide suits its program, and refuse it by site if it does not."""

import functools
from dataclasses import replace
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from numpyro.infer.autoguide import AutoGuide

from ssl_prob.errors import ProgramError
from ssl_prob.program.densities.guide import Bound, bound_of, run_guide
from ssl_prob.program.explain import ROWS, explained, shown
from ssl_prob.program.prior import traced_prior
from ssl_prob.program.program import Program
from ssl_prob.program.reading.seeding import declared, feasible
from ssl_prob.program.reading.structure import Structure, structure_of
from ssl_prob.program.site_density import site_log_density, unwrapped
from ssl_prob.program.trace import LABEL, Call, Message, Model, Supplier, core, core_support, run
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.runtime.internals.distributions import ordered_leaves
from ssl_prob.runtime.internals.fingerprints import fingerprints
from ssl_prob.runtime.internals.jaxprs import digest

AMORTISED = "Write guide(x, y=None), which computes the distribution of each from the row, as a VAE's encoder does."


def refuse_autoguide(call: Call, n_columns: int) -> None:
    if isinstance(call.guide, AutoGuide):
        plain = replace(call, model=functools.wraps(call.model, updated=())(lambda *a, **k: call.model(*a, **k)))
        names = list(structure_of(declared(plain, n_columns), n_columns).inner)
        raise ProgramError(
            f"{type(call.guide).__name__} keeps parameters for each row's value of the sites {names}, which say "
            f"nothing about a new row. {AMORTISED}"
        )


def with_bound(found: Structure) -> Structure:
    """With the guide as its integral, and as a part of what identifies it."""
    call, forms = found.call, list[tuple[str, str]]()
    if found.regression:
        raise ProgramError("Site 'y' is not a class label, and a guide serves only classifiers. Leave guide out.")

    def densities(x: Array, y: Array) -> tuple[list[object], list[object]]:
        params = {name: jnp.full(shape, i + 1.0) for i, (name, shape) in enumerate(found.parameters.items())}
        state, marks = dict.fromkeys(found.latents, jnp.asarray(0)), iter(range(1, 10**6))
        model = run(replace(call, label_terms=()), params, x, state)

        def draw(site: Message) -> Array:
            _require_match(site, model, found)
            return jnp.full(site["fn"].shape(), float(next(marks)))

        guide = run_guide(call, params, x, y, call.trees is not None and call.trees.classifies, draw)
        _require_sites(guide, model, found)
        sites = [*guide.values(), *(model[name] for name in call.label_terms)]
        forms.extend((site["name"], type(core(site["fn"])).__qualname__) for site in sites)
        return [(site_log_density(site), ordered_leaves(site["fn"])) for site in sites], []

    shapes = jax.ShapeDtypeStruct((ROWS, found.n_columns), float), jax.ShapeDtypeStruct((ROWS,), int)
    try:
        traced = fingerprints(densities, *shapes)
    except ProgramError:
        raise
    except Exception as error:
        refusal = explained(error, replace(call, model=cast(Model, call.guide)), [], found.n_columns)
        raise ProgramError(str(refusal).replace("program", "guide", 1)) from error
    assert call.trees is not None
    bound = Bound(found.inner, call.trees.of_guide, call.trees.classifies)
    fingerprint = digest(traced.whole, forms, bound.own, bound.classifies) + found.fingerprint + traced.unique_suffix()
    likelihood = digest(found.likelihood, traced.likelihood)
    return replace(found, fingerprint=fingerprint, likelihood=likelihood, integral=bound)


def _require_match(site: Message, model: dict[str, Message], found: Structure) -> None:
    name, q = site["name"], site["fn"]
    if name in found.parameters:
        raise ProgramError(
            f"The guide samples site '{name}', which is outside the plate over rows and is estimated by its mode. "
            f"Leave it out of the guide, which can read it as numpyro.param('{name}')."
        )
    if name in found.latents:
        raise ProgramError(f"The guide samples site '{name}', which is discrete and summed out exactly. Leave it out.")
    if name not in found.inner:
        raise ProgramError(
            f"The guide samples site '{name}', which is no latent of the program: those are {list(found.inner)}. "
            "Give it the name of one. The guide's own weights are declared with numpyro.param or a module."
        )
    p = model[name]["fn"]
    if q.shape(site["kwargs"]["sample_shape"]) != p.shape():
        raise ProgramError(
            f"Site '{name}' has the shape {shown(p.shape())} in the program, but {shown(q.shape())} in the guide. "
            "Give it the same shape in both, and declare its own axes with .to_event(1)."
        )
    if not _lies_within(core_support(q), core_support(p)):
        raise ProgramError(
            f"Site '{name}' is {type(core(q)).__name__} in the guide, whose values do not all lie where the program's "
            f"{type(core(p)).__name__} has its density. Use a distribution with the same support."
        )
    _, mask, scale = unwrapped(site)
    if isinstance(core(q), dist.Delta) or mask is not None or scale is not None or not q.has_rsample:
        raise ProgramError(
            f"Site '{name}' of the guide is a point, is masked or scaled, or has no reparameterised sampler, so it "
            "gives no bound with a gradient. Use a plain Normal, LogNormal, Gamma, Beta or Dirichlet."
        )


def _lies_within(inner: dist.constraints.Constraint, outer: dist.constraints.Constraint) -> bool:
    if inner.is_discrete != outer.is_discrete or inner.event_dim or outer.event_dim:
        return type(inner) is type(outer)

    def end(support: object, name: str, default: float) -> float:
        """NaN if it is computed, so that it contradicts nothing."""
        return value if isinstance(value := getattr(support, name, default), int | float) else np.nan

    low, least = (end(support, "lower_bound", -np.inf) for support in (inner, outer))
    high, most = (end(support, "upper_bound", np.inf) for support in (inner, outer))
    unbounded = (low == -np.inf and np.isnan(least)) or (high == np.inf and np.isnan(most))
    return not (low < least or high > most or unbounded)


def _require_sites(guide: dict[str, Message], model: dict[str, Message], found: Structure) -> None:
    if not found.inner:
        raise ProgramError("The program has no continuous latent in its plate over rows, so it needs no guide.")
    if missing := [name for name in found.inner if name not in guide]:
        raise ProgramError(f"The guide does not sample the program's latent sites {missing}. {AMORTISED}")
    if extra := [name for name in guide if name not in (LABEL, *found.inner)]:
        raise ProgramError(
            f"Site '{extra[0]}' of the guide is observed or a factor, and is no part of a bound. A term for labeled "
            "rows goes in the program's plate, under `if y is not None:`."
        )
    for name in found.call.label_terms:
        if not any(frame.size == ROWS for frame in model[name]["cond_indep_stack"]):
            raise ProgramError(f"Site '{name}' is a term for labeled rows. Put it in the plate over rows, unsummed.")
    if LABEL in guide:
        q, n_classes = guide[LABEL]["fn"], found.latents[LABEL]
        if q.shape() != (ROWS,) or len(q.enumerate_support(expand=False)) != n_classes:
            raise ProgramError(
                f"Site 'y' of the guide must give each row one of {n_classes} classes, as in the program. Make it a "
                f"Categorical with logits of shape (n_rows, {n_classes})."
            )
        if next(iter(guide)) != LABEL:
            raise ProgramError(
                f"The guide samples site '{next(iter(guide))}' before 'y'. Sample 'y' first, so that it is q(y | x)."
            )


def verify_guide(program: Program, rows: np.ndarray) -> None:
    """The guide must give a row alone what NumPyro gives it among others."""
    if bound_of(program) is None:
        return
    together, apart = jax.device_get(_densities(program, rows))
    for name, expected in together.items():
        if np.isfinite(expected) and not np.isclose(apart[name].sum(), expected, rtol=1e-5, atol=1e-3):
            raise ProgramError(
                f"Site '{name}' of the guide depends on other rows, as it does through batch normalisation or "
                "x.mean(0). Compute it from its own row, and transform x before fitting."
            )


@jit_with(small=ONCE, static=1)
def _densities(program: Program, rows: Array) -> tuple[dict[str, Array], dict[str, Array]]:
    bound, prior = cast(Bound, program.integral), traced_prior(program, rows)
    params = prior.constrain(0.1 * jax.random.normal(jax.random.key(0), (prior.size,)))

    def terms(x: Array, y: Array) -> dict[str, Array]:
        sites = run_guide(program.call, params, x, y, bound.classifies, cast(Supplier, feasible))
        return {name: site_log_density(site) for name, site in sites.items()}

    labels = jnp.arange(len(rows)) % program.n_classes
    return terms(rows, labels), jax.vmap(terms)(rows[:, None], labels[:, None])
