"""The options of `sp.fit`, checked and put in the form that `Settings` keeps."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import optax
from numpy.typing import ArrayLike

from ssl_prob.arguments import non_negative, one_of, whole
from ssl_prob.errors import warn
from ssl_prob.features.class_names import tag_descriptions
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.inference.effects.sites import integrated_sites
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.fitted import name_of
from ssl_prob.inference.solvers.map import default_optimizer
from ssl_prob.labels.types import BINARY
from ssl_prob.program.pool import Pool
from ssl_prob.program.program import Program
from ssl_prob.program.reading.read import require_program
from ssl_prob.program.trace import Model, Params

ANNEALING = (0.01, 0.03, 0.1, 0.3)  # inverse temperatures


class Options(NamedTuple):
    """The keywords of `sp.fit`, not yet checked."""

    sample_weight: ArrayLike | None
    integrate: str | Sequence[str] | None
    method: str
    unlabeled_weight: float | str
    class_shares: Sequence[float] | Mapping[Any, float] | str | None
    classes: Any
    descriptions: dict[Any, str]  # of those classes or tags that have one
    missing_label: Any
    max_steps: int
    tol: float
    seed: int
    restarts: int
    anneal: bool | Sequence[float]
    hard: bool
    optimizer: optax.GradientTransformation | None
    batch_size: int | None
    start: Any
    guide: Model | None
    encoder: Pretrained | None
    members: Sequence[Model] | Mapping[str, Model]
    numeric: bool

    @property
    def searches_weight(self) -> bool:
        return isinstance(self.unlabeled_weight, str) and self.unlabeled_weight == "auto"

    def of_tag(self, tag: Any, start: Any) -> "Options":
        """For the yes-or-no fit of one tag."""
        descriptions = tag_descriptions(tag, self.descriptions, self.encoder)
        return self._replace(classes=BINARY, descriptions=descriptions, missing_label=None, start=start)


def described(classes: Any) -> tuple[Any, dict[Any, str]]:
    """The classes as a user gave them, in order, and the descriptions that a dict of them holds."""
    if not isinstance(classes, Mapping):
        return classes, {}
    for name, text in classes.items():
        if not (text is None or isinstance(text, str)):
            raise ValueError(f"The description of the class {name!r} must be text, or None for its name, not {text!r}.")
    return list(classes), {name: text for name, text in classes.items() if text and text.strip()}


def settings_for(options: Options, program: Program, pool: Pool, classes: Any) -> Settings:
    sites = integrated_sites(options.integrate, program)
    direct = options.optimizer is not None or options.batch_size is not None or bool(sites)
    settings = Settings(
        _method_for(options.method, pool, direct),
        1.0 if options.searches_weight else non_negative("unlabeled_weight", options.unlabeled_weight),
        _shares_of(options.class_shares, classes),
        whole("max_steps", options.max_steps, 1),
        non_negative("tol", options.tol),
        whole("seed", options.seed),
        whole("restarts", options.restarts, 1),
        _schedule_of(options.anneal),
        bool(options.hard),
        _optimizer_for(options.optimizer, options.batch_size, program),
        None if options.batch_size is None else whole("batch_size", options.batch_size, 1),
        integrate=sites,
    )
    require_compatible(settings, program)
    return settings


def _method_for(method: Any, pool: Pool, direct: bool) -> str:
    if one_of("method", method, ("auto", "em", "map")) != "auto":
        return method
    return "em" if pool.path.name == "exponential" and not direct else "map"


def _schedule_of(anneal: Any) -> tuple[float, ...]:
    if isinstance(anneal, bool | np.bool_):
        return ANNEALING if anneal else ()
    betas = tuple(map(float, np.ravel(anneal)))
    if not all(0 < beta <= 1 for beta in betas):
        raise ValueError(f"anneal must hold inverse temperatures above 0 and at most 1, not {betas}.")
    return betas


def _optimizer_for(given: Any, batch_size: int | None, program: Program) -> Any:
    if given is not None and not hasattr(given, "update"):
        raise ValueError(f"optimizer must be an optax optimiser, such as optax.adam(0.01), not {given!r}.")
    return default_optimizer(program) if given is None and batch_size is not None else given


def _shares_of(given: Any, classes: Any) -> tuple[float, ...] | str | None:
    if given is None or (isinstance(given, str) and given == "labeled"):
        return given
    names = [] if classes is None else classes.tolist()
    values = [dict(given).get(name, np.nan) for name in names] if hasattr(given, "keys") else given
    shares = np.zeros(0) if isinstance(given, str) else np.asarray(values, float)
    if shares.shape != (len(names),) or not np.all(np.isfinite(shares) & (shares > 0)):
        raise ValueError(f'class_shares must be "labeled", or a positive share for each of {names}, not {given!r}.')
    return tuple((shares / shares.sum()).tolist())


def members_of(given: Model | Sequence[Model] | Mapping[str, Model] | None) -> dict[str, Model]:
    if isinstance(given, Mapping):
        named = [(str(name), model) for name, model in given.items()]
    else:
        models = [given] if callable(given) or isinstance(given, str) else given or ()
        named = [(name_of(model), model) for model in models]  # type: ignore[arg-type]
    for _, model in named:
        require_program(model)
    if len(dict(named)) < len(named):
        names = [name for name, _ in named]
        raise ValueError(f'Two of the members {names} have one name. Name each: members={{"first": ..., ...}}.')
    return dict(named)


def require_compatible(settings: Settings, program: Program) -> None:
    if program.call.guide is not None and (
        settings.method == "em" or settings.hard or settings.anneal or settings.class_shares is not None
    ):
        raise ValueError('A guide is fitted by gradients alone. Leave out method="em", class_shares, anneal and hard.')
    if settings.optimizer is not None and settings.method == "em":
        raise ValueError('optimizer and batch_size belong to method="map".')
    whole_pass = settings.method == "map" and settings.optimizer is None
    if settings.integrate and (not whole_pass or settings.hard or settings.class_shares is not None):
        raise ValueError(
            f"The sites {list(settings.integrate)} are integrated out over all rows at once, so leave out "
            'method="em", optimizer, batch_size, hard and class_shares.'
        )
    if settings.hard and settings.class_shares is not None:
        raise ValueError("Hard assignments cannot be held to class_shares. Use one or the other.")
    if not program.generative and settings.class_shares is not None:
        raise ValueError(
            "class_shares acts on unlabeled rows, which a discriminative program does not use. Leave it out, or use a "
            "generative program such as sp.models.gaussian()."
        )
    if not program.generative and (settings.hard or settings.anneal):
        warn("anneal and hard act on unlabeled rows, which a discriminative program does not use.")


def warm_start(start: Any, program: Program) -> Params | None:
    if start is None:
        return None
    leaves = program.trees.flat(getattr(start, "params", start))
    params = {name: np.asarray(value, float) for name, value in leaves.items()}
    if (shapes := {name: value.shape for name, value in params.items()}) != program.parameters:
        raise ValueError(f"start has the shapes {shapes}, but this program needs {program.parameters}.")
    return params
