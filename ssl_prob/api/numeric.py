"""Whether a model's label is a number."""

from ssl_prob.api.fit_program import binary_on
from ssl_prob.features.matrix import Rows
from ssl_prob.features.pretrained.model import Pretrained
from ssl_prob.program.trace import Model
from ssl_prob.runtime.precision import in_float64
from ssl_prob.storage.archive import is_record


@in_float64
def is_regression(model: Model | str, X: Rows, encoder: Pretrained | None = None) -> bool:
    """The built-in models are all classifiers, so they need not be read."""
    if isinstance(model, str) or is_record(model):
        return False
    structure = binary_on(model, X, encoder)
    return bool(structure and structure.regression)
