"""A saved prior is the same under any JAX. The release wrote these files, under the version in their names."""

import json
import runpy
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import ssl_prob as sp
from ssl_prob.runtime.precision import in_float64
from tests import programs

FOLDER = Path(__file__).parents[1] / "fixtures" / "format-1-priors"


@pytest.mark.parametrize("version", ["jax-0.10", "jax-0.12"])
@pytest.mark.parametrize("name", ["spherical", "logistic", "probit"])
@in_float64
def test_a_saved_prior_has_the_density_that_it_had(name, version):
    own = runpy.run_path(Path(__file__).parents[2] / "models" / "probit.py")["probit"] if name == "probit" else None
    fit = sp.load(FOLDER / f"{name}-{version}.sslprob", own)
    expected = json.loads((FOLDER / f"log-priors-{version}.json").read_text())[name]
    assert float(fit.prior.log_prob(fit.params)) == pytest.approx(expected, rel=1e-12)


def test_a_prior_that_was_edited_since_is_not_passed_off_as_the_saved_one(tmp_path):
    def with_prior(family):
        def program(x, y=None):
            w = numpyro.sample("w", family(0.0, 1.0).expand([3]).to_event(1))
            with numpyro.plate("rows", x.shape[0]):
                numpyro.sample("y", dist.Bernoulli(logits=x @ w), obs=y)

        return program

    x, _, y = programs.blobs(k=2)
    fit = sp.fit(with_prior(dist.Normal), x, y)
    fit.save(tmp_path / "fit")
    edited = sp.load(tmp_path / "fit", with_prior(dist.Cauchy))
    np.testing.assert_allclose(edited.predict_proba(x), fit.predict_proba(x))
    with pytest.warns(sp.FitWarning, match="saved prior does not suit"):
        sp.compare({"edited": edited}, x)
