"""Features that are made in blocks of rows are those of all rows at once."""

import numpy as np
from scipy.sparse import issparse, random_array

from ssl_prob.features import transforms
from ssl_prob.features.transforms import Affine, ColumnSubset, RowNormalizer, through


def test_dense_and_sparse_series_keep_their_rows_in_order(monkeypatch):
    x = random_array((25, 6), density=0.5, format="csr", rng=0)
    dense = ColumnSubset(np.arange(4), True)
    series = (dense, Affine(np.arange(4.0), np.ones(4))), (RowNormalizer(),), (dense,)
    whole = through(x, series)
    monkeypatch.setattr(transforms, "BLOCK_ROWS", 7)
    for found, expected in zip(through(x, series), whole, strict=True):
        assert issparse(found) == issparse(expected)
        assert abs(found - expected).max() < 1e-14
