"""A fit's posterior in ArviZ's format."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from ssl_prob.arguments import one_of, whole
from ssl_prob.errors import ProgramError, warn
from ssl_prob.inference import posterior, predictive
from ssl_prob.inference.effects import posterior as effects
from ssl_prob.inference.estimate import Settings, weighted
from ssl_prob.inference.objective import Objective
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.checks.bind import require_finite
from ssl_prob.program.deterministic import at_draws, deterministic_sites
from ssl_prob.program.explain import ROWS
from ssl_prob.program.pool import Pool
from ssl_prob.program.prior import Prior
from ssl_prob.program.program import Program
from ssl_prob.program.trace import LABEL, Params
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.runtime.frequency import repeats, repeats_of

MAX_NUMBERS = 2**27  # in the draws of the parameters, and in those of the log-likelihoods: 1 GiB each


@dataclass(frozen=True)
class Sampling:
    """The options of `Fit.to_arviz`."""

    method: str
    draws: int
    chains: int
    warmup: int
    pointwise: str
    seed: int
    predictive: bool = True

    def __post_init__(self) -> None:
        one_of("method", self.method, ("auto", "laplace", "nuts"))
        one_of("pointwise", self.pointwise, ("labels", "rows"))
        for name, least in {"draws": 4, "chains": 1, "warmup": 0, "seed": 0}.items():
            whole(name, getattr(self, name), least)


class Group(NamedTuple):
    """One of ArviZ's."""

    values: dict[str, np.ndarray]  # (chains, draws, ...), but for the data
    axes: dict[str, list[str]]  # the names of the other axes, where a site has its own


def to_arviz(
    prior: Prior, pool: Pool, labels: Likelihoods, params: Params, settings: Settings, sampling: Sampling
) -> Any:
    draws, chains, pointwise = sampling.draws, sampling.chains, sampling.pointwise
    prior.require_parameters()
    if prior.program.call.guide is not None:
        raise ProgramError(
            f"The sites {list(prior.program.inner)} are drawn from a guide, so the fit maximised a lower bound. That "
            "is no likelihood, and a guide's weights have no posterior. If the latents are few, fit without the guide."
        )
    labeled = labels.known
    if pointwise == "rows":
        _check_rows(prior.program, settings.unlabeled_weight if not labeled.all() else 1.0)
    scored = np.flatnonzero(labeled | (pointwise == "rows" and prior.program.generative) | prior.program.indicator)
    if not len(scored):
        raise ValueError('No row is labeled. Pass the labels as y or, for a generative model, use pointwise="rows".')
    if chains * draws * max(prior.size, len(scored)) > MAX_NUMBERS:
        raise ValueError(
            f"{chains * draws:,} draws of {prior.size:,} parameters and {len(scored):,} log-likelihoods need over "
            "1 GiB. Lower `draws` or `chains`, or use fewer columns."
        )
    if settings.class_shares is not None or settings.hard:
        raise ValueError(
            "This fit was made with class_shares or hard, which define no posterior. Fit a program without them. "
            "Known shares can be constants of the program."
        )

    objective = weighted(prior, pool, labels, Settings(unlabeled_weight=settings.unlabeled_weight))
    require_finite(np.array([objective.expect(params)[0]]), pool)
    found = _draws(objective, params, settings.integrate, sampling)

    u = found.u.reshape(chains * draws, -1)
    sites = jax.device_get(posterior.constrained(prior, u))
    of_scored = weighted(prior, pool.take(scored), labels[scored], Settings())
    terms = posterior.pointwise(of_scored, u, pointwise == "labels")
    if not np.isfinite(terms).all():
        warn('Some draws give a row no finite likelihood, so loo will fail. Use method="nuts", or firmer priors.')

    cases = pool.take(scored)
    rows = scored
    if pool.frequency is not None:
        terms, rows, labels = _by_case(terms, scored, labels, pool.frequency)
        if len(rows) > len(scored):
            cases = pool.take(scored.repeat(pool.frequency[scored].astype(int)))
        if (repeated := repeats_of(pool.x, pool.frequency)) is not None:  # for the prior and the deterministic sites
            pool = pool.take(repeated).with_frequency(None)

    derived, axes = derived_draws(prior.program, sites, chains * draws, pool.x, MAX_NUMBERS)
    by_row = {LABEL: ["row"]}
    groups = {
        "posterior": Group({name: sites[name] for name in params} | derived, axes),
        "log_likelihood": Group({LABEL: terms}, by_row),
    }
    observed = Group({LABEL: labels.sure_codes[rows]}, by_row)
    coordinates = {"row": rows}
    if sampling.predictive:
        coordinates["x_row"] = predictive.rows_to_check(pool, chains * draws, sampling.seed)
        more, observed = _predictive(pool, cases, coordinates["x_row"], observed, sites, sampling)
        groups |= more
    return _assemble(groups, observed, coordinates, found.statistics, sampling)


def _predictive(
    pool: Pool, scored: Pool, checked: np.ndarray, observed: Group, draws: Params, sampling: Sampling
) -> tuple[dict[str, Group], Group]:
    """The prior and the two predictive groups, as far as they can be drawn; and the data that they replicate."""
    program = pool.path.program
    seeds = iter(np.random.default_rng([sampling.seed, 1]).integers(2**31, size=5))
    groups = {}
    sources = {"posterior": draws}
    n_draws = sampling.chains * sampling.draws
    if pool.frequency is None and (prior := predictive.prior_draws(program, pool.x, n_draws, next(seeds))):
        groups["prior"] = Group({name: prior[name] for name in program.parameters}, {})
        sources["prior"] = prior
    seen = predictive.observed_sites(pool.take(checked)) if len(checked) else {}
    axes = {name: ["x_row", *(f"{name}_dim_{i}" for i in range(1, value.ndim))] for name, value in seen.items()}
    axes |= observed.axes
    blank = ~Likelihoods(observed.values[LABEL]).known & (not program.indicator)
    for name, source in sources.items():
        values = predictive.replicated_sites(pool.take(checked), seen, source, next(seeds)) if seen else {}
        if (y := predictive.replicated_labels(scored, source, next(seeds))) is not None:
            values = {LABEL: np.where(blank, observed.values[LABEL], y)} | values
        if values:
            groups[f"{name}_predictive"] = Group(values, axes)
    replicated = groups.get("posterior_predictive", observed).values
    return groups, Group(observed.values | {name: seen[name] for name in seen if name in replicated}, axes)


def _draws(objective: Objective, params: Params, sites: tuple[str, ...], sampling: Sampling) -> posterior.Draws:
    """By the method that was named. "auto" is Laplace's where that holds, and else NUTS. `sites` are integrated out."""
    target = posterior.Target.of(objective)
    size = sampling.chains, sampling.draws
    if sampling.method != "nuts":
        try:
            if sites:
                return effects.laplace(sites, objective, params, *size, sampling.seed)
            return posterior.laplace(target, params, *size, sampling.seed)
        except posterior.NotNormal:
            if sampling.method == "laplace":
                raise
    around = effects.units(sites, objective, params) if sites else posterior.units(target, params)
    found = posterior.nuts(target, around, *size, sampling.warmup, sampling.seed)
    posterior.check_mixing(objective.prior, found, refuse=sampling.method == "auto")
    return found


def _by_case(
    terms: np.ndarray, scored: np.ndarray, labels: Likelihoods, frequency: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Likelihoods]:
    """A term for each case, as if the rows were repeated. Failing that, a row's term is that of all its cases."""
    rows = repeats(frequency, MAX_NUMBERS // 8)
    if rows is None or len(terms) * frequency[scored].sum() > MAX_NUMBERS // 4:
        return terms * frequency[scored], scored, labels
    return terms.repeat(frequency[scored].astype(int), axis=1), np.flatnonzero(np.isin(rows, scored)), labels[rows]


def _check_rows(program: Program, unlabeled_weight: float) -> None:
    """Whether whole rows can be left out, and their terms compared between models."""
    if program.generative and unlabeled_weight != 1:
        raise ValueError(
            f'pointwise="rows" needs a fit at unlabeled_weight=1, not {unlabeled_weight:g}: loo takes each row out of '
            'a posterior that counted it once. Use pointwise="labels", or pass only the labeled rows.'
        )
    for name, site in program.observed.items():
        if site.columns is None or site.scaled:
            what = "is scaled" if site.scaled else "is a factor" if not site.size else "observes a function of x"
            warn(
                f"Site '{name}' {what}, so these terms need not be densities of x, and a comparison with another model "
                'may be off by a Jacobian. Observe x itself, as with LogNormal for log(x), or use pointwise="labels".'
            )


def _assemble(
    groups: dict[str, Group], observed: Group, coordinates: dict[str, np.ndarray], statistics: dict, sampling: Sampling
) -> Any:
    """ArviZ 0.x and 1.x read `from_dict`'s arguments differently, but agree on a tree of datasets."""
    import arviz as az
    import xarray as xr

    dims = {
        site: list(map(_dotted, axes.get(site) or [f"{site}_dim_{i}" for i in range(value.ndim - 1)]))
        for values, axes in groups.values()
        for site, value in values.items()
    }
    names = _free_names(dims, {"chain", "draw"}.union(*dims.values()))

    def of_draws(name: str, values: dict[str, np.ndarray]) -> Any:
        by_chain = {
            names[site]: np.array(value).reshape(sampling.chains, sampling.draws, *value.shape[1:])
            for site, value in values.items()
        }
        own = {names[site]: dims[site] for site in values}
        return az.dict_to_dataset(by_chain, dims=own, coords=None if name == "posterior" else coordinates)

    datasets = {name: of_draws(name, group.values) for name, group in groups.items()}
    data = xr.Dataset({names[site]: (dims[site], value) for site, value in observed.values.items()})
    datasets["observed_data"] = data.assign_coords(
        {name: coordinates[name] for name in coordinates if name in data.dims}
    )
    if statistics:
        datasets["sample_stats"] = az.dict_to_dataset(statistics)
    tree = xr.DataTree.from_dict(datasets)
    return az.from_datatree(tree) if hasattr(az, "from_datatree") else tree


def _free_names(sites: Collection[str], dimensions: set[str]) -> dict[str, str]:
    """A name for each site. A variable that is called as a dimension is would be replaced by the coordinates."""
    names = {site: site for site in sites if site == _dotted(site) and site not in dimensions}
    for site in [site for site in sites if site not in names]:
        name = _dotted(site)
        while name in dimensions or name in names.values():
            name += "_"
        if name != _dotted(site):
            warn(f"Site '{site}' is called '{name}' in the posterior, where '{_dotted(site)}' names something else.")
        names[site] = name
    return names


def _dotted(name: str) -> str:
    """A slash, which NumPyro puts after a scope, means a path in a tree of datasets."""
    return name.replace("/", ".")


def derived_draws(
    program: Program, draws: Params, n_draws: int, x: Matrix, room: int
) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
    """The draws of the deterministic sites that fit in `room` numbers, and the axes of those with one for the rows."""
    sites, n_rows = deterministic_sites(program), x.shape[0]
    if latent := [name for name, site in sites.items() if site.reads_latent]:
        warn(
            f"The deterministic sites {latent} depend on y or on a latent site, which has no draws, so they are left "
            "out. To keep one, compute it from the parameters and x alone, for every class at once."
        )
    sizes = {name: n_draws * site.size(n_rows) for name, site in sites.items() if not site.reads_latent}
    kept, left = set(), room
    for name in sorted(sizes, key=sizes.__getitem__):
        if sizes[name] <= left and not (sites[name].reads_x and math.prod(x.shape) > room):
            kept.add(name)
            left -= sizes[name]
    if large := [name for name in sizes if name not in kept]:
        warn(
            f"The deterministic sites {large} are left out, because {n_draws:,} draws of them on {n_rows:,} rows need "
            "over 1 GiB. To keep them, lower `draws` or `chains`, or pass fewer rows."
        )
    values = at_draws(program, [name for name in sizes if name in kept], draws, n_draws, x)
    if gappy := [name for name, value in values.items() if np.isnan(value).any()]:
        warn(f"The deterministic sites {gappy} hold NaN, as they do where they are computed from a gap in X.")
    return values, {name: _axes(name, sites[name].shape) for name in values if ROWS in sites[name].shape}


def _axes(name: str, shape: tuple[int, ...]) -> list[str]:
    return ["row" if i == shape.index(ROWS) else f"{name}_dim_{i}" for i in range(len(shape))]
