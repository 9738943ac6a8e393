"""`sp.fit`."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import optax
from numpy.typing import ArrayLike

from ssl_prob.api.fit_blend import fit_blend
from ssl_prob.api.fit_guesses import fit_guesses, guess_columns
from ssl_prob.api.fit_numbers import fit_numbers
from ssl_prob.api.fit_options import Options, described
from ssl_prob.api.fit_program import fit_program
from ssl_prob.ensemble.tags import fit_tags
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import Rows, count_rows
from ssl_prob.features.pretrained.model import EncoderName, pretrained
from ssl_prob.inference.estimate import MAX_STEPS, TOL
from ssl_prob.inference.protocol import Fitted
from ssl_prob.labels.reading import Targets
from ssl_prob.labels.tags import is_tags
from ssl_prob.labels.weights import apply_weights
from ssl_prob.program.trace import Model
from ssl_prob.runtime.precision import in_float64
from ssl_prob.runtime.reuse import Reusable, reusable

_TAKEN_BY_AUTO = ("sample_weight", "classes", "missing_label", "seed", "members", "encoder", "numeric")


@in_float64
def fit(
    model: Model | str,
    X: Rows,
    y: Targets,
    *,
    sample_weight: ArrayLike | None = None,
    integrate: str | Sequence[str] | None = None,
    method: str = "auto",
    unlabeled_weight: float | str = 1.0,
    class_shares: Sequence[float] | Mapping[Any, float] | str | None = None,
    classes: Any = None,
    missing_label: Any = None,
    max_steps: int = MAX_STEPS,
    tol: float = TOL,
    seed: int = 0,
    restarts: int = 1,
    anneal: bool | Sequence[float] = False,
    hard: bool = False,
    optimizer: optax.GradientTransformation | None = None,
    batch_size: int | None = None,
    start: Any = None,
    guide: Model | None = None,
    encoder: EncoderName | None = None,
    members: Sequence[Model] | Mapping[str, Model] = (),
    numeric: bool = False,
    guesses: Any = None,
) -> Any:
    """Maximise log p(α) + Σ labeled log p(x, y | α) + λ Σ unlabeled log p(x | α).

    Args:
        model: a NumPyro program `model(x, y=None)`, or "auto", which takes only `sample_weight`, `members`,
            `encoder`, `classes`, `missing_label`, `numeric`, `guesses` and `seed`.
        X: an array, a sparse matrix, a data frame, a list of documents, or a dict of those. An argument of the
            program that has no default takes the column or entry of its name.
        y: one entry a row; None, NaN, `pd.NA`, "" and `missing_label` mean unlabeled, and `sp.OneOf` is a label
            that leaves several classes open. Or tags: a matrix of 0 and 1 with a column a tag and NaN where unknown,
            or a list of tags for each row.
        sample_weight: how many equal cases each row stands for. A whole number is as good as repeating the row.
        integrate: sites outside the plate over rows, such as random effects, to integrate out of the likelihood.
            Their scale is then estimated as in a mixed model, and a new group gets the average over their prior.
            By default, those whose joint mode with their scale would mislead; [] for none.
        method: "em", "map", or "auto": EM on the exponential path and MAP elsewhere.
        unlabeled_weight: λ, or "auto" to choose it on held-out labels.
        class_shares: hold the unlabeled rows' classes to these shares (a sequence in the order of the
            classes, or a mapping), or to those of the labeled rows ("labeled").
        classes: the classes in order, including any that has no label yet. It is needed for grades that are text,
            and for a class that looks like a mark for no label, such as -1 or "unknown". A dict gives each class a
            description, or None for its name, which "auto" reads with a text encoder.
        max_steps, tol: stop when the objective's relative change is below `tol`; 0 runs `max_steps`, or until no
            step can be taken.
        restarts: fit from this many starts and keep the highest objective.
        anneal: first soften the unlabeled rows' classes; True, or rising inverse temperatures below 1.
        hard: give each unlabeled row wholly to its best class, which is the label-and-retrain loop.
        optimizer, batch_size: MAP on minibatches with any optax optimiser; a step is one pass over the rows.
        start: an earlier fit or its `params`, to start from in place of the labeled rows.
        guide: an amortised guide `guide(x, y=None)` for each row's continuous latents. The fit then maximises the
            evidence lower bound, on minibatches. If the guide has a site y, that is the classifier.
        encoder: turns the texts or images in X into vectors: "english", "multilingual", "image", a name on the
            Hugging Face hub, a folder, or a function from a list of items to an array.
        members: your own programs for "auto" to weigh beside its own, as a list or by name.
        numeric: y holds numbers, and not classes. "auto" must be told; a program says it by its site y.
        guesses: the names of columns of X that hold guesses of the label, such as a language model's, a rule's or a
            crowd worker's. A blank is no answer. The fit learns how each errs, and needs no true label.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> fit = sp.fit(sp.models.gaussian("tied"), X, y)
        >>> fit.predict([[1.0], [4.5]]).tolist()
        ['a', 'b']
    """
    shared = reusable(X)
    check_indexes(shared.value, y=y, sample_weight=sample_weight)
    classes, descriptions = described(classes)
    options = Options(
        sample_weight=sample_weight,
        integrate=integrate,
        method=method,
        unlabeled_weight=unlabeled_weight,
        class_shares=class_shares,
        classes=classes,
        descriptions=descriptions,
        missing_label=missing_label,
        max_steps=max_steps,
        tol=tol,
        seed=seed,
        restarts=restarts,
        anneal=anneal,
        hard=hard,
        optimizer=optimizer,
        batch_size=batch_size,
        start=start,
        guide=guide,
        encoder=None if encoder is None else pretrained(encoder),
        members=members,
        numeric=bool(numeric),
    )
    if columns := guess_columns(guesses, shared.value):
        return fit_guesses(model, shared, y, options, columns, _fit)
    if not is_tags(y):
        return _fit(model, shared, y, options)

    def fit_tag(tag: Any, column: np.ndarray, start: Any) -> Fitted:
        return _fit(model, shared, column, options.of_tag(tag, start))

    return fit_tags(fit_tag, shared.value, y, classes, missing_label, start)


def _fit(model: Model | str, X: Reusable[Rows], y: Targets, options: Options) -> Fitted:
    """Fit to one label a row."""
    given = apply_weights(X.value, y, options.sample_weight)
    rows = X.replaced_by(given.X)
    weighted_rows = 0 if given.frequency is None and given.positions is None else count_rows(X.value)
    if isinstance(model, str) and model == "auto":
        _refuse_beside_auto(options)
        if options.numeric:
            return fit_numbers(rows, given.y, given.frequency, weighted_rows, options, fit)
        blend = fit_blend(rows, given.y, given.frequency, options, fit)
        return replace(blend, members=tuple(replace(member, weighted_rows=weighted_rows) for member in blend.members))
    fitted = fit_program(cast(Model, model), rows, given.y, given.frequency, options)
    return replace(fitted, weighted_rows=weighted_rows)


def _refuse_beside_auto(options: Options) -> None:
    for name, default in inspect.unwrap(fit).__kwdefaults__.items():
        given = getattr(options, name, default)
        chosen = given.item() if isinstance(given, np.generic) else given
        if name in _TAKEN_BY_AUTO or (name == "integrate" and not np.size(chosen)):
            continue
        allowed = (default, "auto") if name == "unlabeled_weight" else (default,)
        if not (isinstance(chosen, str | int | float | None) and chosen in allowed):
            raise ValueError(
                f'The model "auto" decides {name} for each of its members, so it cannot take {name}={chosen!r}. '
                "Leave it out, or name a program such as sp.models.gaussian()."
            )
