"""Read a program's structure from its trace."""

import contextlib
import dataclasses
import functools
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from jax import Array

from ssl_prob.errors import ProgramError
from ssl_prob.program.families import FAMILIES, family_of
from ssl_prob.program.program import Observed, Program
from ssl_prob.program.reading.coupling import continuous_integral, marginal_integral
from ssl_prob.program.reading.elimination import eliminated, require_summable
from ssl_prob.program.reading.matching import refuse_autoguide, with_bound
from ssl_prob.program.reading.seeding import declared
from ssl_prob.program.reading.structure import Structure, structure_of
from ssl_prob.program.signature import INDICATOR
from ssl_prob.program.site_density import unwrapped
from ssl_prob.program.trace import LABEL, Call, Message, Model, Params, core, core_support, observation, run
from ssl_prob.program.trees import NO_TREES, Undeclared, shapes_in
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.runtime.internals.hazards import variants
from ssl_prob.runtime.internals.jaxprs import dependencies, digest
from ssl_prob.runtime.layout import Layout, columns_of_kind, readings, retyped


def read(
    model: Model,
    n_columns: int,
    n_classes: int,
    integer: bool = False,
    surveyed: Structure | None = None,
    layout: Layout = (),
) -> Program:
    """`integer` says that x holds integers, which a program may then index with. `surveyed` may save a survey."""
    call = Call(model, n_classes, layout=layout)
    try:
        if surveyed is None or surveyed.call.n_classes != n_classes:
            surveyed = _structure(call, n_columns)
        return _with_measurements(_program(surveyed))
    except ProgramError:
        if not integer:
            raise
        return _program(_structure(Call(model, n_classes, integer=True), n_columns))


def require_unchanged(program: Program) -> None:
    """Before a function that was read earlier is traced again. Its prior was kept, and so may have changed."""
    if not program.call.built_in and survey(program.call, program.n_columns).likelihood != program.likelihood:
        raise ProgramError(
            f"The sites {program.row_sites} no longer compute what they did when the program was first used: a "
            "variable that it reads from outside has changed, as a loop's does. Put that back, or bind the value to "
            "the program, as in `def model(x, y=None, df=df)`, and fit again."
        )


def require_program(model: object) -> None:
    if not callable(model):
        remedy = "Pass its `model`." if hasattr(model, "model") else "It is the first argument."
        given = repr(model) if isinstance(model, str) else f"a {type(model).__name__}"
        raise TypeError(f'The model must be a NumPyro program or, for sp.fit, "auto", not {given}. {remedy}')
    if isinstance(model, type):
        raise TypeError(f"{model.__name__} builds a model: pass {model.__name__}(), with the parentheses.")


def specialised(model: Any, levels: tuple[int, ...]) -> Model:
    """A model may ask to be told how many categories each column has."""
    return model.for_columns(levels) if hasattr(model, "for_columns") else model


def as_binary(model: Model, n_columns: int, layout: Layout = (), integer: bool = False) -> Structure | None:
    """Shows whether y is a class at all. A program that fails with two classes may yet run with its own number."""
    with contextlib.suppress(ProgramError, TypeError):
        return _structure(Call(model, 2, layout=layout), n_columns)
    with contextlib.suppress(ProgramError, TypeError):
        return _structure(Call(model, 2, integer=True), n_columns) if integer else None
    return None


def read_to_match(model: Model, n_columns: int, params: Params, integer: bool = False, layout: Layout = ()) -> Program:
    """Read the program at the number of classes that the shapes of `params` imply."""
    shapes = shapes_in(params)
    sizes = sorted({size + extra for shape in shapes.values() for size in shape for extra in (0, 1, 2)} - {0, 1, 2})
    expected = None
    for n_classes in (2, *sizes):
        try:
            found = _structure(Call(model, n_classes, layout=layout), n_columns)
        except ProgramError:
            continue
        if found.parameters.items() <= shapes.items():
            return read(model, n_columns, n_classes, integer, found, layout)
        expected = expected or found.parameters
    program = read(model, n_columns, 2, integer, layout=layout)
    if program.parameters.items() <= shapes.items():
        return program
    raise ValueError(f"params has the shapes {shapes}, but the program needs a value for each of {expected}.")


def _structure(call: Call, n_columns: int) -> Structure:
    """A program for one column may take it as a vector."""
    if call.layout:
        return _first_reading(call, n_columns)
    try:
        return _structure_once(call, n_columns)
    except ProgramError:
        if n_columns == 1:
            with contextlib.suppress(ProgramError):
                return _structure_once(dataclasses.replace(call, vector=True), n_columns)
        raise


def _first_reading(call: Call, n_columns: int) -> Structure:
    refusals = []
    for layout in readings(call.layout):
        try:
            return survey(dataclasses.replace(call, layout=layout), n_columns)
        except ProgramError as refusal:
            refusals.append(refusal)
    # That floats cannot index is not the program's fault, if it was given integers too.
    raise next((refusal for refusal in refusals if "integer or boolean type" not in str(refusal)), refusals[0])


def _with_measurements(program: Program) -> Program:
    """Integers that a continuous site observes become floats, or the values drawn for that site would be cut."""
    sites = [site for site in program.observed.values() if site.truncates and not site.discrete]
    cut = {column for site in sites if site.columns is not None for column in site.columns}
    layout = program.call.layout
    if names := [a.name for a in layout if a.discrete and cut.intersection(a.columns)]:
        with contextlib.suppress(ProgramError):
            call = dataclasses.replace(program.call, layout=retyped(layout, names, "float"))
            return _program(survey(call, program.n_columns))
    return program


def _structure_once(call: Call, n_columns: int) -> Structure:
    """A built-in model is surveyed once; anything else may have changed since the last call."""
    return (_kept_structure if call.built_in else survey)(call, n_columns)


_kept_structure = functools.lru_cache(maxsize=128)(structure_of)


def _program(found: Structure) -> Program:
    """An equal function that was read earlier may have changed since, so only this one is ever called."""
    return dataclasses.replace(_read(found), call=found.call)


@functools.lru_cache(maxsize=128)
def _read(found: Structure) -> Program:
    placeholder: Any = dict.fromkeys(found.observed)
    shape = found.fingerprint, found.call, found.n_columns, found.parameters, found.penalties, found.latents
    draft = Program(*shape, placeholder, found.likelihood, found.hazards, found.objection, inner=found.inner)
    draft = dataclasses.replace(draft, hidden=found.hidden, censoring=found.censoring)
    require_summable(draft)
    facts: dict[str, Observed] = {}

    def ingredients(params: Params, x: Array, label: dict, components: dict) -> dict:
        given = label | components
        state = {name: index for name, index in given.items() if name in found.latents}
        sites = run(draft.call, params, x, state, {name: given[name] for name in given if name not in state})
        parts: dict[tuple[str, str], Tree] = {}
        for name, site in sites.items():
            if site["type"] == "param":
                continue
            # A multinomial's total is no leaf, so `total_count=x.sum(-1)` is not a dependence on x.
            parts[name, "parameters"] = jax.tree.leaves((site["fn"], site["scale"]))
            parts[name, "value"] = site["value"]
            distribution = core(site["fn"])
            family = FAMILIES.get(type(distribution))
            parts[name, "scale"] = family.scale(distribution) if family else ()
            if name in (*found.observed, LABEL):
                facts[name] = _facts(site)
        return parts

    state = draft.first_state()
    response = {LABEL: np.zeros(1)} if found.regression and (found.observed or found.latents or found.inner) else {}
    reads, products = dependencies(
        ingredients,
        params=draft.zeros(),
        x=jax.ShapeDtypeStruct((1, found.n_columns), float),
        label={name: index for name, index in state.items() if name == LABEL} | response,
        components={name: index for name, index in state.items() if name != LABEL}
        | {name: np.zeros(shape, int if name in found.hidden else float) for name, shape in found.inner.items()},
    )
    _require_proper_dependence(found, reads)
    columns, truncating = _probe(draft)
    losing = _losing_gaps(draft, truncating) if truncating and "gap" in found.hazards else set()
    observed = {}
    for name in found.observed:
        reads_x = "x" in reads[name, "parameters"]
        observed[name] = facts[name]._replace(
            columns=columns[name],
            family=None if reads_x else facts[name].family,
            shared_scale=not reads[name, "scale"] & {"label", "components"},
            reads_x=reads_x,
            truncates=name in truncating,
            loses_gaps=name in losing,
        )
    draft = dataclasses.replace(draft, observed=observed, response=facts[LABEL])
    if found.inner and not found.hidden and not found.objection:
        draft = dataclasses.replace(draft, integral=found.integral or continuous_integral(draft))
    program = dataclasses.replace(
        draft,
        multiplies="params" in products,
        y_reads_row=bool(reads[LABEL, "parameters"] & {"x", "components"}),
        latents_read_x=any("x" in reads[name, "parameters"] for name in [LABEL, *found.latents, *found.inner]),
        x_reads_label=any(
            "label" in reads[name, "parameters"]
            for name in {*found.observed, *found.latents, *found.inner} - {INDICATOR, LABEL}
        ),
    )
    if found.objection:
        return program
    program = eliminated(program)
    return dataclasses.replace(program, marginal=marginal_integral(program)) if program.regression else program


def _facts(site: Message) -> Observed:
    """What one site shows by itself."""
    distribution, mask, scale = unwrapped(site)
    support = core_support(site["fn"])
    value = observation(site)
    one_event = not distribution.event_shape or value.size == distribution.event_shape[-1]
    family = FAMILIES.get(type(distribution)) if one_event and mask is None and scale is None else None
    if (kind := family_of(type(distribution))) and kind.has_total:
        bounds = (0.0, np.inf)
    elif isinstance(support, type(dist.constraints.boolean)):
        bounds = (0.0, 1.0)
    else:
        low, high = getattr(support, "lower_bound", None), getattr(support, "upper_bound", None)
        bounds = (low if isinstance(low, int | float) else -np.inf, high if isinstance(high, int | float) else np.inf)
    scaled, masked = scale is not None, mask is not None
    return Observed(value.size, type(distribution), family, support.is_discrete, bounds, scaled, masked)


def _require_proper_dependence(found: Structure, reads: dict[tuple[str, str], set[str]]) -> None:
    for name in [*found.parameters, *found.penalties]:
        if (reads.get((name, "parameters"), set()) | reads.get((name, "value"), set())) & {"label", "components"}:
            raise ProgramError(
                f"Site '{name}' is outside the plate over rows but depends on a site inside it, "
                "which ties the rows together. Move it into the plate, or remove the dependence."
            )
    for name in found.censoring:
        if reads[name, "value"]:
            raise ProgramError(
                f"Site '{name}' seems to give the chance that y is censored, as both are masked. If so, let it observe "
                "the constant 1, or use dist.RightCensoredDistribution. If not, take the mask off y and leave it blank."
            )
    for name in found.observed:
        if reads[name, "value"] - {"x"}:
            raise ProgramError(
                f"Site '{name}' observes a value that depends on parameters or latent sites, so its density is "
                "not one of x. Observe x itself and move the shift or scale into the distribution."
            )


def _probe(program: Program) -> tuple[dict[str, np.ndarray | None], tuple[str, ...]]:
    """Check on a few made-up rows that they are independent. Find each site's columns, and which sites round them."""
    rng = np.random.default_rng(0)
    d = program.n_columns
    # Fractions and small counts: nearly every distribution has a finite density at one of them.
    batches = np.stack([rng.uniform(0.1, 0.9, (3, d)), rng.integers(0, 2, (3, d)), rng.integers(1, 4, (3, d))])
    markers = np.stack([np.arange(d), rng.permutation(d) * 3 - d, 2**22 + np.arange(d), np.arange(d) + 0.25])
    # A boolean shows one bit of a marker, so its column is spelled out in binary.
    flags = columns_of_kind(program.call.layout, "bool")
    places = 1 << np.arange(d.bit_length() if len(flags) else 0)
    markers = np.vstack([markers, np.arange(d) & places[:, None]])
    params = {name: _plausible(rng, shape) for name, shape in program.parameters.items()}

    together, apart, seen = jax.device_get(_on_trial_rows(program, params, batches, markers))
    for name in together:
        if not np.allclose(together[name], apart[name].reshape(3, 3).sum(1), rtol=1e-7, equal_nan=True):
            raise ProgramError(
                f"Site '{name}' depends on other rows (through a statistic such as x.mean(0), or their number). "
                "Transform x before fitting, or use the statistic only in a prior."
            )
    columns, truncating = {}, []
    for name, values in seen.items():
        index = np.clip(np.nan_to_num(values[0]), 0, d - 1).astype(int)
        exact, cut = (np.array_equal(given[:, index], values) for given in (markers, np.trunc(markers)))
        if not (exact or cut) and len(flags):
            index = places @ (values[4:] == 1)
            cut = bool(np.isin(index, flags).all()) and np.array_equal(markers[:, index] != 0, values)
        columns[name] = index if exact or cut else None
        if cut and not exact:
            truncating.append(name)
    return columns, tuple(truncating)


@jit_with(small=ONCE, static=1)
def _on_trial_rows(program: Program, params: Params, batches: Array, markers: Array) -> tuple:
    """The densities of each batch and of each of its rows alone, and what the sites observe of the markers."""

    def terms(x: Array) -> dict[str, Array]:
        if program.call.built_in:  # its rows are known to be independent
            return {}
        return program.log_density(run(program.call, params, x, program.first_state()), bounded=False)

    def values(row: Array) -> dict[str, Array]:
        sites = run(program.call, params, row[None], program.first_state())
        return {name: observation(sites[name]).reshape(-1) for name in program.observed}

    rows = batches.reshape(-1, 1, program.n_columns)
    return jax.vmap(terms)(batches), jax.vmap(terms)(rows), jax.vmap(values)(markers)


def _losing_gaps(program: Program, names: tuple[str, ...]) -> set[str]:
    """Those of these sites that observe a made-up value for a gap. One that fills its gaps on purpose is not."""
    zero, one = jax.device_get(_observed_of_gaps(program, names, np.full(program.n_columns, np.nan)))
    return {name for name, a, b in zip(names, zero, one, strict=True) if (a != b).all()}


@jit_with(small=ONCE, static=2)
def _observed_of_gaps(program: Program, names: tuple[str, ...], row: Array) -> list[list[Array]]:
    def observed(row: Array) -> list[Array]:
        sites = run(program.call, program.zeros(), row[None], program.first_state())
        return [observation(sites[name]) for name in names]

    return [variant(row) for variant in variants(observed, row)[1:]]


def _plausible(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Values in (0, 1), positive definite if square: finite under most constraints."""
    value = rng.uniform(0.2, 0.8, shape)
    if len(shape) > 1 and shape[-1] == shape[-2]:
        return np.where(np.eye(shape[-1]), value, value / (10 * shape[-1]))
    return value


def survey(call: Call, n_columns: int) -> Structure:
    """The structure of a program, its trees and its guide. Only a program that needs a seeded run gets one."""
    if call.trees is NO_TREES:
        if call.guide is None:
            with contextlib.suppress(Undeclared):
                return structure_of(call, n_columns)
        refuse_autoguide(call, n_columns)
        call = declared(call, n_columns)
    found = structure_of(call, n_columns)
    found = replace(found, fingerprint=digest(call.trees and call.trees.digest) + found.fingerprint)
    return found if call.guide is None else with_bound(found)
