"""A column of many categories is looked up, and not written out as indicators. Both ways must agree."""

import jax
import numpy as np
import pytest

from ssl_prob.program.families import categorical
from ssl_prob.program.families.kernels import Pairing, products
from ssl_prob.selection.dual import inner_products

FAMILY, SIZE = categorical.Categorical(), 50


@pytest.fixture
def case():
    rng = np.random.default_rng(0)
    codes = 1.0 * rng.integers(-1, SIZE, (40, 3))  # -1 is a gap
    return np.log(rng.dirichlet(np.ones(SIZE), (2, 3))), codes


def both_ways(monkeypatch, compute):
    looked_up = compute()
    monkeypatch.setattr(categorical, "FEW", SIZE)
    return looked_up, compute()


def test_densities_and_counts(case, monkeypatch):
    table, codes = case

    def compute():
        with jax.enable_x64(True):
            log_p, back = jax.vjp(lambda table: FAMILY.log_prob((table,), codes), table)
            return np.r_[np.ravel(log_p), np.ravel(back(log_p)[0])]

    np.testing.assert_allclose(*both_ways(monkeypatch, compute), atol=1e-12)


def test_the_fisher_kernel(case, monkeypatch):
    table, codes = case
    pair = Pairing(inner_products, None)

    def compute():
        return sum(products(pair, s, s) for s in FAMILY.standardised([table[0]], np.where(codes < 0, np.nan, codes)))

    np.testing.assert_allclose(*both_ways(monkeypatch, compute), atol=1e-9)


def test_no_array_has_rows_times_categories():
    table, codes = jax.ShapeDtypeStruct((2, 1, 10_000), "float32"), jax.ShapeDtypeStruct((3000, 1), "float32")
    step = jax.jit(jax.grad(lambda table, codes: FAMILY.log_prob((table,), codes).sum()))
    assert "3000x10000" not in (text := step.lower(table, codes).as_text()) and "3000x1x10000" not in text
