"""What `sp.fit` does with a hierarchy whose joint mode misleads."""

from collections.abc import Callable
from dataclasses import replace

from ssl_prob.api.fit_options import require_compatible
from ssl_prob.errors import ProgramError, warn
from ssl_prob.inference.effects.sites import integrated_sites
from ssl_prob.inference.estimate import Settings
from ssl_prob.inference.fitted import Fit
from ssl_prob.inference.hierarchy import MisleadingMode, misleading_modes
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.pool import Pool


def fit_hierarchy(
    fit_with: Callable[[Settings], Fit], settings: Settings, pool: Pool, labels: Likelihoods, automatic: bool
) -> Fit:
    """Fit, and if `automatic`, fit again with any effects integrated out whose joint mode misleads.

    Otherwise the user has said which to integrate, and gets a warning about the others.
    """
    fitted = fit_with(settings)
    modes = _modes(fitted, pool, labels)
    while automatic and modes:
        try:
            sites = integrated_sites([*settings.integrate, *(mode.site for mode in modes)], fitted.program)
            settings = replace(settings, method="map", integrate=sites)
            require_compatible(settings, fitted.program)
            fitted = fit_with(settings)
        except ValueError as error:
            raise ProgramError(
                f"{modes[0].finding} Integrating the effects out would mend that, but failed: {error} Or give the "
                "scale a fixed value, or pass integrate=[] to get the joint mode all the same."
            ) from error
        modes = _modes(fitted, pool, labels)
    for site, finding in modes:
        warn(f'{finding} Pass integrate=["{site}"], or read the scale from fit.to_arviz(X, y, method="nuts").')
    return fitted


def _modes(fit: Fit, pool: Pool, labels: Likelihoods) -> list[MisleadingMode]:
    return list(misleading_modes(fit.prior_on(pool), pool, labels, fit.settings, fit.leaves, fit.converged))
