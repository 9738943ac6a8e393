"""Student-t classes (type 1): heavy tails, so that outliers do not drag a class's centre."""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def student_t(x, y=None, n_classes=2):
    centre, spread = jnp.nanmean(x, 0), jnp.nanstd(x, 0)
    spread = jnp.where(spread > 1e-9 * jnp.abs(centre), spread, 1.0)  # a constant column has none
    share = numpyro.sample("share", dist.Dirichlet(jnp.full(n_classes, 2.0)))
    loc = numpyro.sample("loc", dist.Normal(centre, 3 * spread).expand([n_classes, x.shape[1]]).to_event(2))
    # The prior grows with the rows, or a column that is mostly one value would shrink its scale to nothing.
    scale = numpyro.sample(
        "scale", dist.InverseGamma(2 + x.shape[0] / 100, (1 + x.shape[0] / 300) * spread).to_event(1)
    )
    df = 2 + numpyro.sample("extra_df", dist.Gamma(2.0, 0.5))  # above 2, so that the variance is finite
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(share), obs=y)
        numpyro.sample("x", dist.StudentT(df, loc[y], scale).to_event(1), obs=x)
