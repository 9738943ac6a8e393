"""Unequal costs of errors. The option "error_costs" lists [true class, predicted class, cost]; other errors cost 1."""

from collections.abc import Sequence
from itertools import permutations, product
from typing import Any, TypeAlias

import numpy as np

from ssl_prob.labels.evidence import Name
from ssl_prob.loop.class_changes import ClassChange, changed_names

Costs: TypeAlias = Sequence[Sequence[Any]]
NO_TAGS = "Error costs are for classes, and cannot be given for tags."


def cost_matrix(costs: Costs, classes: Sequence[Name]) -> np.ndarray | None:
    """True class by predicted class, in units of the median error. None if all errors cost the same.

    Of two middle costs the unit is the lower, and an error that costs nothing does not count.
    """
    if not costs:
        return None
    code = {name: k for k, name in enumerate(classes)}
    is_error = ~np.eye(len(classes), dtype=bool)
    matrix = 1.0 * is_error
    for true, predicted, cost in costs:
        if true in code and predicted in code:
            matrix[code[true], code[predicted]] = cost
    if len(np.unique(matrix[is_error])) < 2:
        return None
    return matrix / np.quantile(matrix[matrix > 0], 0.5, method="lower")


def changed_costs(change: ClassChange, costs: Costs, classes: Sequence[Name]) -> Costs:
    """Both parts of a split class keep its costs. A merged class gets the highest of its parts'."""
    named = {(true, predicted): cost for true, predicted, cost in costs}
    become = {name: changed_names(change, [name]) for name in [*classes, *(name for pair in named for name in pair)]}
    changed: dict[tuple[Name, ...], float] = {}
    for true, predicted in permutations(become, 2):
        for pair in product(become[true], become[predicted]):
            changed[pair] = max(changed.get(pair, 0.0), named.get((true, predicted), 1.0))
    return [[true, predicted, cost] for (true, predicted), cost in changed.items() if true != predicted and cost != 1]
