"""The scikit-learn estimators, and the splitter that cross-validation with unlabeled rows needs."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import Tags, check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from ssl_prob.api.fit import fit
from ssl_prob.ensemble.tags import TagsFit
from ssl_prob.estimation.copies import Copies, find_copies
from ssl_prob.estimation.refits import stratified_parts
from ssl_prob.estimation.response_weight import ranks_of
from ssl_prob.features.columns import is_prose
from ssl_prob.features.indexes import check_indexes
from ssl_prob.features.matrix import Rows, count_rows, is_dict, take_rows
from ssl_prob.features.named import learn_flat
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.labels.reading import Targets, is_known, is_sure, read_likelihoods, read_responses, refuse_placeholders
from ssl_prob.labels.tags import has_columns, is_tags, read_tags
from ssl_prob.runtime.tracing import with_numpy


class _Estimator(BaseEstimator):
    """Its parameters are arguments of `sp.fit`."""

    fit_: Any
    encoder: Any

    @with_numpy
    def predict(self, X: Rows) -> np.ndarray:
        check_is_fitted(self, "fit_")
        return self.fit_.predict(self._checked(X, reset=False))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _checked(self, X: Rows, reset: bool) -> Any:
        """scikit-learn's own checks for a matrix of numbers. Frames and documents are read as `sp.fit` reads them."""
        if is_dict(X) or self.encoder is not None:
            return X
        if hasattr(X, "columns"):
            return validate_data(self, X, skip_check_array=True) if reset else X
        rows = X if issparse(X) or isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
        if rows.dtype.kind in "OUT":
            if any(isinstance(cell, str) for cell in rows.flat):
                return rows
            rows = np.array(rows.tolist()) if rows.size else rows.astype(float)
        return validate_data(self, rows, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan", allow_nd=True)

    def _fitted(self, X: Rows, y: Targets, sample_weight: Any, **more: Any) -> Any:
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        check_indexes(X, y=y, sample_weight=sample_weight)
        options = self.get_params(deep=False) | more
        return fit(options.pop("model"), self._checked(X, reset=True), y, sample_weight=sample_weight, **options)


class Classifier(ClassifierMixin, _Estimator):
    """`sp.fit` as a scikit-learn classifier. Unlabeled rows stay in X, with None, NaN or `missing_label` in y.

    The arguments are those of `sp.fit`. After fitting, `fit_` is its result, for `sp.value` and `sp.select`.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> sp.Classifier(sp.models.gaussian("tied")).fit(X, y).predict([[4.5]]).tolist()
        ['b']
    """

    def __init__(
        self,
        model: Any = "auto",
        missing_label: Any = None,
        *,
        classes: Any = None,
        method: str = "auto",
        unlabeled_weight: float | str = 1.0,
        class_shares: Any = None,
        seed: int = 0,
        members: Any = (),
        integrate: Any = None,
        encoder: Any = None,
        guesses: Any = None,
    ) -> None:
        self.model = model
        self.missing_label = missing_label
        self.classes = classes
        self.method = method
        self.unlabeled_weight = unlabeled_weight
        self.class_shares = class_shares
        self.seed = seed
        self.members = members
        self.integrate = integrate
        self.encoder = encoder
        self.guesses = guesses

    @with_numpy
    def fit(self, X: Rows, y: Targets, sample_weight: Any = None) -> Self:
        if has_columns(y) and not is_tags(y):
            y = column_or_1d(y, warn=True)
        fitted = self._fitted(X, y, sample_weight)
        if fitted.classes is None:
            raise ValueError("This program is a regression. Use sp.Regressor, or a program whose y is a class.")
        self.fit_ = fitted
        self.classes_ = fitted.classes
        return self

    @with_numpy
    def predict_proba(self, X: Rows) -> np.ndarray:
        check_is_fitted(self, "fit_")
        return self.fit_.predict_proba(self._checked(X, reset=False))

    @with_numpy
    def score(self, X: Rows, y: Targets, sample_weight: Any = None) -> float:
        """The accuracy on the labeled rows. With tags, a row is right if every tag that is known for it is."""
        check_indexes(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        if isinstance(self.fit_, TagsFit):
            truth = self.fit_.matrix(X, y)
            labeled = ~np.isnan(truth).all(1)
            right = ((truth == predicted) | np.isnan(truth)).all(1)
            return float(np.average(right[labeled], weights=_scored_weights(sample_weight, labeled)))
        classes, labels = read_likelihoods(y, len(predicted), missing_label=self.missing_label, quiet=True)
        if not is_sure(y, len(predicted))[is_known(y, len(predicted))].all():
            raise ValueError(
                "y holds a OneOf, which cannot say if a prediction is right. Score the rows with a sure label; to "
                "cross-validate, pass cv=sp.LabeledKFold()."
            )
        refuse_placeholders(classes.tolist(), self.classes_.tolist())
        labeled = labels.codes >= 0
        weights = _scored_weights(sample_weight, labeled)
        return float(accuracy_score(classes[labels.codes[labeled]], predicted[labeled], sample_weight=weights))


class Regressor(RegressorMixin, _Estimator):
    """`sp.fit` as a scikit-learn regressor. Unlabeled rows stay in X, with None, NaN or `missing_label` in y.

    The arguments are those of `sp.fit`. After fitting, `fit_` is its result, for `sp.value` and `sp.select`.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [1.0], [2.0], [3.0], [4.0], [5.0]], [1.0, 3.0, None, 7.0, 9.0, 11.0]
        >>> sp.Regressor().fit(X, y).predict([[2.0]]).round().tolist()
        [5.0]
    """

    def __init__(
        self,
        model: Any = "auto",
        missing_label: Any = None,
        *,
        method: str = "auto",
        unlabeled_weight: float | str = 1.0,
        seed: int = 0,
        members: Any = (),
        integrate: Any = None,
        encoder: Any = None,
    ) -> None:
        self.model = model
        self.missing_label = missing_label
        self.method = method
        self.unlabeled_weight = unlabeled_weight
        self.seed = seed
        self.members = members
        self.integrate = integrate
        self.encoder = encoder

    @with_numpy
    def fit(self, X: Rows, y: Targets, sample_weight: Any = None) -> Self:
        if has_columns(y):
            y = column_or_1d(y, warn=True)
        fitted = self._fitted(X, y, sample_weight, numeric=True)
        if fitted.classes is not None:
            raise ValueError("This program is a classifier. Use sp.Classifier, or a program whose y is a number.")
        self.fit_ = fitted
        return self

    @with_numpy
    def predict_interval(self, X: Rows, level: float = 0.9) -> np.ndarray:
        """(rows, 2): a range that holds y for this share of the rows."""
        check_is_fitted(self, "fit_")
        return self.fit_.predict_interval(self._checked(X, reset=False), level)

    @with_numpy
    def score(self, X: Rows, y: Targets, sample_weight: Any = None) -> float:
        """R² on the labeled rows."""
        check_indexes(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        truth = read_responses(y, len(predicted), missing_label=self.missing_label)
        labeled = ~np.isnan(truth)
        weights = _scored_weights(sample_weight, labeled)
        return float(r2_score(truth[labeled], predicted[labeled], sample_weight=weights))


class LabeledKFold(BaseCrossValidator):
    """Stratified folds of the labeled rows. Unlabeled rows are in every training set and in no test set.

    Copies of a labeled row share a fold. A row with a `OneOf` is in no test set, and in every training set but those
    whose test set has a copy of it. `missing_label` and `classes` are those of the estimator. For a
    `Regressor`, pass `numeric=True`: each fold then has its share of the low and of the high labels.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> [test.tolist() for train, test in sp.LabeledKFold(2).split(X, y)]
        [[0], [5]]
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        missing_label: Any = None,
        classes: Any = None,
        random_state: Any = 0,
        numeric: bool = False,
    ) -> None:
        self.n_splits = n_splits
        self.missing_label = missing_label
        self.classes = classes
        self.random_state = random_state
        self.numeric = numeric

    def get_n_splits(self, X: Rows = None, y: Targets = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Rows, y: Targets = None, groups: Any = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The positions of the training rows and of the test rows, for each fold."""
        check_indexes(X, y=y)
        folds = super().split(learn_flat(X)(X) if is_dict(X) else X, y, groups)
        if y is None or is_tags(y):
            return folds
        sure = is_sure(y, count_rows(y))
        return ((train, test[sure[test]]) for train, test in folds)

    def _iter_test_indices(self, X: Rows = None, y: Targets = None, groups: Any = None) -> Iterator[np.ndarray]:
        n_rows = 0 if y is None else count_rows(y)
        if self.numeric:
            return self._folds(
                X, Likelihoods(ranks_of(Likelihoods(read_responses(y, n_rows, missing_label=self.missing_label))))
            )
        if is_tags(y):
            y = _rarest_tag(read_tags(y, n_rows, missing_label=self.missing_label).matrix)
        classes, labels = read_likelihoods(y, n_rows, missing_label=self.missing_label, quiet=True)
        # With no blank in y, `missing_label` may have been given to the estimator and forgotten here.
        if self.missing_label is None and is_known(y, n_rows).all():
            refuse_placeholders(classes.tolist(), () if self.classes is None else list(self.classes))
        return self._folds(X, labels)

    def _folds(self, X: Rows, labels: Likelihoods) -> Iterator[np.ndarray]:
        codes = labels.sure_codes
        copies = _copies_in(X, labels.known).preferring(labels.sure)
        labeled = np.flatnonzero(copies.once(codes) >= 0)
        if not 2 <= self.n_splits <= len(labeled):
            once = " Copies of a row count once." if len(labeled) < np.sum(codes >= 0) else ""
            raise ValueError(f"n_splits must be from 2 to the {len(labeled)} labeled rows, not {self.n_splits}.{once}")
        return map(copies.of, stratified_parts(codes, labeled, self.n_splits, check_random_state(self.random_state)))


def _scored_weights(sample_weight: Any, labeled: np.ndarray) -> Any:
    if not labeled.any():
        raise ValueError("None of these rows is labeled. To cross-validate, pass cv=sp.LabeledKFold().")
    return None if sample_weight is None else take_rows(sample_weight, labeled)


def _rarest_tag(matrix: np.ndarray) -> list[str | None]:
    """Of each row for which a tag is known, to stratify by."""
    present = np.c_[matrix[:, np.argsort(np.nansum(matrix, axis=0))] == 1, np.ones(len(matrix), bool)]
    return [
        None if unknown else f"tag {j}" for j, unknown in zip(present.argmax(1), np.isnan(matrix).all(1), strict=True)
    ]


def _copies_in(X: Rows, labeled: np.ndarray) -> Copies:
    """X is whatever a pipeline's first step takes, so cells that are no numbers are compared as text."""
    if issparse(X):
        return find_copies(csr_array(X).sorted_indices(), labeled)
    cells = np.asarray(X, dtype=None if hasattr(X, "shape") else object)
    table = pd.DataFrame(cells.reshape(len(cells), -1)).infer_objects()
    text = table.select_dtypes(exclude=["number", "bool"]).map(str)
    numbers = [table.drop(columns=text.columns).to_numpy(float), *(pd.factorize(text[j])[0] for j in text)]
    documents = any(cells.ndim == 1 or is_prose(text[j].drop_duplicates()) for j in text)
    return find_copies(np.column_stack(numbers), labeled, documents)
