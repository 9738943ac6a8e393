"""What the unlabeled rows are worth if the model is right."""

from typing import Any

from numpy.linalg import LinAlgError

from ssl_prob.api.fisher import information_of, tempering
from ssl_prob.api.missing import AS_PROMISE
from ssl_prob.api.value_input import ValueInput
from ssl_prob.errors import note
from ssl_prob.information.summary import WIDE, of_the_bound

DRAWS = 2048


def promise_of(case: ValueInput) -> tuple[float, float, list[str]]:
    """Equivalent labels, their error, and the limits of that figure. For "auto", its first generative member's."""
    fit, comparison, n_l, n_u = case.fit, case.comparison, case.n_l, case.n_u
    members = [part.fit for part in fit.parts]
    i = next((i for i, member in enumerate(members) if member.program.uses_unlabeled), None)
    if i is None or comparison is None or not n_u * members[i].unlabeled_weight or not members[i].params:
        return float(n_l), 0.0, []
    name, member, caveats = fit.parts[i].name, members[i], []
    if len(members) > 1:
        n_u = min(n_u, member.n_unlabeled)
        caveats.append(f"The promise is that of the member {name!r}; the evidence is about the whole blend.")
    if n_l < (size := comparison.learners[i].prior.size):
        caveats.append(
            f"The promise is a large-sample figure, and {n_l:,.0f} labels are few for {size:,} parameters. "
            "Read it as a best case, and go by the evidence."
        )
    caveats += [AS_PROMISE] * member.program.indicator
    if caveat := tempering(member.program):
        return float(n_l), float(n_u), [note("promise", f"{caveat} The promise counts only the labels.")]
    caveats += of_the_bound(comparison.learners[i].prior)
    # The promise is rough at best, so a few draws will do where an exact sum is out of reach.
    information = information_of(
        member, comparison.learners[i].pool, max(DRAWS, 6 * size) if 40 < size <= WIDE else None, rough=True
    )
    options: dict[str, Any] = {"unlabeled_weight": member.unlabeled_weight, "prior": True}
    try:
        promise = information.equivalent_labels(n_l, n_u, **options)
        error = information.equivalent_labels_error(n_l, n_u, **options)
    except LinAlgError:  # the evidence does not need it
        unknown = "The promise is unknown, as the information could not be inverted. Only the labels are counted."
        return float(n_l), float(n_u), [note("promise", unknown)]
    notes: list[str] = [note("promise", caveat) for caveat in caveats]
    if error > promise / 2:
        notes.append("The promise could not be computed closely for this model: its numerical error is as large.")
    return promise, error, notes
