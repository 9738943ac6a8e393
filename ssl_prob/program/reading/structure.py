"""A first, abstract run of a program: sort its sites by role and refuse what cannot be read."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

from ssl_prob.errors import ProgramError
from ssl_prob.program.explain import ROWS, explained, shown
from ssl_prob.program.program import Integral
from ssl_prob.program.signature import INDICATOR
from ssl_prob.program.site_density import prior_log_density, site_log_density, unwrapped
from ssl_prob.program.trace import LABEL, Call, Message, core_support, observation, possible_values
from ssl_prob.runtime.arrays import Tree
from ssl_prob.runtime.internals.distributions import in_scan, ordered_leaves
from ssl_prob.runtime.internals.fingerprints import fingerprints
from ssl_prob.runtime.internals.jaxprs import digest
from ssl_prob.runtime.internals.label_sites import MASKED
from ssl_prob.runtime.internals.scans import step_of


@dataclass(frozen=True)
class Structure:
    """Equal when two programs compute the same thing, so a closure does not recompile and a
    function whose globals changed is not mistaken for its former self."""

    fingerprint: str
    call: Call = field(compare=False)
    n_columns: int = field(compare=False)
    parameters: dict[str, tuple[int, ...]] = field(compare=False)
    penalties: tuple[str, ...] = field(compare=False)
    latents: dict[str, int] = field(compare=False)
    observed: tuple[str, ...] = field(compare=False)
    likelihood: str = field(compare=False)  # a digest of the sites in the plate alone
    hazards: frozenset[str] = field(compare=False)  # their kinds, in those sites
    objection: str | None = field(compare=False)  # why a fit would be of another model
    inner: dict[str, tuple[int, ...]] = field(compare=False)
    hidden: dict[str, int] = field(compare=False)  # the discrete ones among those, and their sizes
    integral: Integral | None = field(default=None, compare=False)  # if the user gave one, as a guide
    censoring: tuple[str, ...] = field(default=(), compare=False)

    @property
    def regression(self) -> bool:
        return LABEL not in self.latents


def structure_of(call: Call, n_columns: int) -> Structure:
    parameters: dict[str, tuple[int, ...]] = {}
    latents: dict[str, int] = {}
    inner: dict[str, tuple[int, ...]] = {}
    hidden: dict[str, int] = {}
    others: dict[str, bool] = {}  # observed site -> whether it is in the row plate
    forms: dict[str, tuple[str, str]] = {}  # the types of each site's distribution and support
    objections: list[str] = []
    censoring: list[str] = []

    def fill(site: Message) -> Array | None:
        name = site["name"]
        mark = len(parameters) + len(latents) + len(inner) + 1  # tells the sites apart in the fingerprint
        if mark + len(others) > (most := 1000 + 10 * n_columns):
            raise ProgramError(
                f"Site '{name}' is one of over {most:,}. In place of a Python loop over the rows, sample them "
                'all at once under `with numpyro.plate("rows", x.shape[0]):`.'
            )
        if name != LABEL and _is_row_latent(site) and not site["fn"].support.is_discrete:
            inner[name] = _shape_in_one_row(site)
            return jnp.full(site["fn"].shape(), float(mark))
        if name != LABEL and _is_row_latent(site) and site["fn"].has_enumerate_support:
            step, shape = step_of(site), _shape_in_one_row(site)
            if step or math.prod(shape) > 1 or site["fn"].event_shape:
                inner[name] = (step.length, *shape) if step else shape
                hidden[name] = len(possible_values(site["fn"]))
                return jnp.full(site["fn"].shape(), mark)
        if name == LABEL or _is_row_latent(site):
            _require_one_per_row(site)
            if (size := _number_of_values(site)) is None:
                return jnp.full(site["fn"].shape(), float(mark))
            latents[name] = size
            return jnp.full(site["fn"].shape(), mark)
        if site["type"] == "sample" and site["is_observed"]:
            others[name] = _in_rows(site)
            return None
        parameters[name] = _parameter_shape(site)
        return jnp.full(parameters[name], float(mark))

    def densities(x: Array, y: Array) -> tuple[list[Tree], list[Tree]]:
        sites = call(x, y, fill)
        if LABEL not in sites:
            raise ProgramError(
                f"The program has no site 'y' (its sites are {list(sites)}). "
                'Declare the label as numpyro.sample("y", ..., obs=y) inside the plate over rows.'
            )
        summaries = {name: _summary(site) for name, site in sites.items()}
        samples = {name: site for name, site in sites.items() if site["type"] == "sample"}
        forms.update({name: _form(site) for name, site in samples.items()})
        if LABEL not in latents:
            censoring.extend(_censoring_sites(samples, call.keeps_mask))
        generative = any(in_rows for name, in_rows in others.items() if name not in censoring)
        objections.extend(_objections(samples, parameters, latents | hidden, generative))
        objections.extend(_objections_to_integrating(samples, inner))
        in_rows = [summaries.pop(name) for name, site in samples.items() if _in_rows(site)]
        return in_rows, list(summaries.values())

    def rows(n: int) -> tuple[jax.ShapeDtypeStruct, ...]:
        return jax.ShapeDtypeStruct((n, n_columns), float), jax.ShapeDtypeStruct((n,), int)

    try:
        if call.receivers.labels != LABEL:  # if that is really a size, JAX would walk through all ROWS of it to say so
            jax.eval_shape(lambda x, y: call(x, y, _any_value) and None, *rows(3))
        traced = fingerprints(densities, *rows(ROWS))
    except ProgramError:
        raise
    except Exception as error:
        raise explained(error, call, [*parameters, *latents, *inner, *others], n_columns) from error

    if censoring and not call.keeps_mask:
        return structure_of(replace(call, keeps_mask=True), n_columns)
    observed = tuple(name for name, in_rows in others.items() if in_rows and name not in censoring)
    penalties = tuple(name for name, in_rows in others.items() if not in_rows)
    latents = dict(sorted(latents.items(), key=lambda item: (item[0] != LABEL, item[0] == INDICATOR)))
    _require_usable_indicator(latents | hidden)
    shape = n_columns, parameters, penalties, latents, observed
    fingerprint = digest(traced.whole, shape, forms, inner, hidden) + traced.unique_suffix()
    objection = next(iter(objections), None)
    facts = traced.likelihood, traced.hazards, objection, inner, hidden
    return Structure(fingerprint, call, *shape, *facts, censoring=tuple(censoring))


def _number_of_values(site: Message) -> int | None:
    """None for a y that is a number, as it is if x says how many values it has."""
    if not site["fn"].has_enumerate_support:
        return None
    with contextlib.suppress(jax.errors.JAXTypeError):
        return len(site["fn"].enumerate_support(expand=False))
    if site["name"] == LABEL:
        return None
    raise ProgramError(
        f"Site '{site['name']}' is summed out, so it needs the same values in every row, but they are computed. Give "
        "it a plain number as its total, or a Categorical up to some bound."
    )


def _censoring_sites(sites: dict[str, Message], masked: bool) -> list[str]:
    """Censoring by hand: y is masked where it is cut off, and a factor or a masked Bernoulli gives that chance."""
    found = []
    for name, site in sites.items():
        if name == LABEL or not (_in_rows(site) and site["is_observed"]):
            continue
        distribution, mask, _ = unwrapped(site)
        is_flag = mask is not None and isinstance(distribution, dist.BernoulliProbs | dist.BernoulliLogits)
        if (masked or sites[LABEL].get(MASKED)) and (is_flag or isinstance(distribution, dist.Unit)):
            found.append(name)
        elif isinstance(distribution, dist.Unit):
            raise ProgramError(
                f"Site '{name}' is a factor in the plate of a regression, and it is not known whether that describes y "
                "or x. Write it as a distribution, such as dist.TruncatedDistribution. If it gives the chance of a "
                "censored y, mask the site y on those rows."
            )
    return found


def _any_value(site: Message) -> Array | None:
    if site["type"] == "param" or site["is_observed"]:
        return None
    dtype = int if site["fn"].has_enumerate_support else float
    return jnp.ones(site["fn"].shape(site["kwargs"]["sample_shape"]), dtype)


def _in_rows(site: Message) -> bool:
    return any(frame.size == ROWS for frame in site["cond_indep_stack"])


def _is_row_latent(site: Message) -> bool:
    return site["type"] == "sample" and _in_rows(site) and not site["is_observed"]


def _shape_in_one_row(site: Message) -> tuple[int, ...]:
    shape = site["fn"].shape(site["kwargs"]["sample_shape"])
    if shape.count(ROWS) != 1 or site["kwargs"]["sample_shape"]:
        raise ProgramError(
            f"Site '{site['name']}' has shape {shown(shape)}, but it must have one axis for the rows. "
            "Declare its other axes with .expand([k]).to_event(1)."
        )
    return tuple(1 if size == ROWS else size for size in shape)


def _require_one_per_row(site: Message) -> None:
    name = site["name"]
    if site["type"] == "sample" and site["cond_indep_stack"] and not _in_rows(site):
        plate = site["cond_indep_stack"][-1]
        raise ProgramError(
            f"Site '{name}' is in the plate '{plate.name}' of the fixed size {plate.size}, but the program is run on "
            "any number of rows. Give the plate over rows the size x.shape[0]."
        )
    if site["type"] != "sample" or not _in_rows(site):
        raise ProgramError(
            f"Site '{name}' is not sampled in a plate over the rows. "
            'Put it, and the sites that observe x, under `with numpyro.plate("rows", x.shape[0]):`.'
        )
    if name != LABEL and not site["fn"].has_enumerate_support:
        raise ProgramError(
            f"Site '{name}' is a latent variable for each row that cannot be summed out: a discrete one needs a "
            "finite set of values. Pass obs=... if it is data, or give it a Categorical up to some bound."
        )
    if math.prod(site["fn"].shape()) != ROWS:
        raise ProgramError(
            f"Site '{name}' has shape {shown(site['fn'].shape())}, but it must hold one value a row. "
            "Give its parameters the shape (n_rows,), or (n_rows, K) for a Categorical."
        )


def _parameter_shape(site: Message) -> tuple[int, ...]:
    name = site["name"]
    if site["type"] == "param":
        start = site["args"][0]
        if start is None or callable(start) or isinstance(start, dict):
            raise ProgramError(f"Site '{name}' is a numpyro.param without an array as its initial value. Give it one.")
        shape = jnp.shape(jnp.asarray(start))
    elif site["fn"].support.is_discrete:
        raise ProgramError(
            f"Site '{name}' is discrete and outside the plate over rows, so it cannot be optimised. "
            "Move it into the plate, or make it continuous."
        )
    else:
        shape = site["fn"].shape(site["kwargs"]["sample_shape"])
    if ROWS in shape:
        raise ProgramError(
            f"Site '{name}' has a continuous value for each row, but is outside the plate over rows. Sample it "
            "in that plate, where it is integrated out, or give it a shape that does not grow with the rows."
        )
    return tuple(shape)


def _summary(site: Message) -> Tree:
    """Everything about a site that affects a fit, as traced values."""
    if site["type"] == "param":
        constraint = site["kwargs"].get("constraint", numpyro.distributions.constraints.real)
        return jnp.asarray(site["args"][0], float), numpyro.distributions.biject_to(constraint)(site["value"])
    try:
        shape, density = observation(site).shape, (site_log_density if _in_rows(site) else prior_log_density)(site)
    except (TypeError, ValueError) as error:
        raise ProgramError(
            f"Site '{site['name']}' has a distribution of shape {shown(site['fn'].shape())} "
            f"and a value of shape {shown(jnp.shape(site['value']))}: {shown(error)}"
        ) from error
    if site["is_observed"] and not _in_rows(site) and ROWS in shape:
        raise ProgramError(f"Site '{site['name']}' observes the rows outside the plate over rows. Move it inside.")
    if _in_rows(site) and shape.count(ROWS) != 1:
        raise ProgramError(
            f"Site '{site['name']}' broadcasts to shape {shown(shape)}, pairing every row with every other. "
            "Give its parameters and its value the same shape, and declare columns with .to_event(1)."
        )
    # A density need not show where its support lies: Uniform(0, 5) and Uniform(-5, 0) have the same formula.
    return density, ordered_leaves((site["fn"], site["fn"].support, site["value"]))


def _form(site: Message) -> tuple[str, str]:
    return type(unwrapped(site).distribution).__qualname__, type(core_support(site["fn"])).__qualname__


def _objections(sites: dict[str, Message], parameters: dict, latents: dict, generative: bool) -> Iterator[str]:
    for name, site in sites.items():
        if in_scan(site) and (name in parameters or name == LABEL):
            yield (
                f"Site '{name}' is sampled inside scan, where only a row's observations and hidden states can be. "
                "Sample all its steps at once, before the scan."
            )
        elif name in {*latents, LABEL} and unwrapped(site).scale is not None and (generative or {*latents} - {LABEL}):
            yield (
                f"Site '{name}' is scaled, but it is summed out, and a sum of scaled terms is no weighted likelihood. "
                "To weigh rows, pass sample_weight. To temper the model of x, scale only the sites that observe x."
            )


def _objections_to_integrating(sites: dict[str, Message], inner: dict[str, tuple[int, ...]]) -> Iterator[str]:
    continuous = [name for name in inner if not sites[name]["fn"].support.is_discrete]
    for name in continuous:
        if in_scan(sites[name]):
            yield (
                f"Site '{name}' is continuous and sampled inside scan. Sample the noise of all steps at once before "
                "the scan, with .expand([steps]).to_event(1), and build the path from it."
            )
        elif (found := unwrapped(sites[name])).mask is not None or found.scale is not None:
            yield (
                f"Site '{name}' is masked or scaled, but it is integrated out, so it needs its whole density. Mask or "
                "scale only the sites that observe x. To weigh rows, pass sample_weight."
            )


def _require_usable_indicator(latents: dict[str, int]) -> None:
    if INDICATOR in latents and (latents[INDICATOR] != 2 or LABEL not in latents):
        raise ProgramError(
            "Site 'labeled' says whether a row has its label, so it must be a Bernoulli, and 'y' must be a class. "
            "If it means something else, rename it."
        )
