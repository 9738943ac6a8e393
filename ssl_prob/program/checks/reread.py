"""Read the program of a stored fit again, and make sure that it is the same one."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp

from ssl_prob.errors import ProgramError, warn
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.checks.masks import hidden_labels
from ssl_prob.program.program import Program
from ssl_prob.program.reading.read import read, require_program, specialised
from ssl_prob.program.trace import LABEL, Model, Params
from ssl_prob.runtime.compiling import ONCE, jit_with
from ssl_prob.runtime.layout import Layout


def reread(
    stored: dict[str, Any], given: Model | None, levels: tuple[int, ...], n_classes: int, integer: bool, layout: Layout
) -> Program:
    """`stored` holds the model itself, or else the name and the `densities` of the one that must be `given`."""
    name, params = stored["model"], stored["params"]

    def program_of(model: Model) -> Program:
        program = read(specialised(model, levels), len(levels), n_classes, integer, layout=layout)
        if program.parameters != (shapes := {site: np.shape(value) for site, value in params.items()}):
            raise ValueError(f"it has the sites {program.parameters}, but the saved ones are {shapes}")
        return program

    if not isinstance(name, str):
        return program_of(name)
    if given is None:
        raise ProgramError(
            f"The fit is of your own program {name!r}, and a saved file holds no code. "
            f"Name it again: sp.load(path, model={name}), or --model FILE.py:{name}."
        )
    if (guide := stored.get("guide")) and getattr(given, "guide", None) is None:
        raise ProgramError(f"The fit was made with a guide. Name it again: sp.load(path, model={name}, guide={guide}).")
    try:
        require_program(given)
        program = program_of(given)
        ours, saved = densities(program, params, stored["origin"]), stored["probe"]
        if program.hidden and ours.shape != np.shape(saved):  # saved when a loop's states were enumerated jointly
            ours, saved = (logsumexp(np.reshape(both, (len(ours), n_classes, -1)), 2) for both in (ours, saved))
        compared = _unmasked_rows(program, stored["origin"])  # an older file has the densities under the mask of y
        if not np.allclose(ours[compared], np.asarray(saved)[compared], 1e-6, 1e-9, equal_nan=True):
            raise ValueError("it gives other densities at the saved parameters")
    except (TypeError, ValueError) as error:
        raise ProgramError(f"The fit is of the program {name!r}, and this is another: {error}.") from error
    if program.objection:
        warn(f"This fit is not of the model that its program describes, so fit it again. {program.objection}")
    return program


def densities(program: Program, params: Params, origin: np.ndarray) -> np.ndarray:
    """Of a few made-up rows: enough to tell the fitted program from another with the same sites."""
    return np.asarray(_log_joint(program, params, _probe_rows(origin)))


def _probe_rows(origin: np.ndarray) -> np.ndarray:
    return np.stack([origin, origin + 1, np.arange(len(origin)) % 2])


def _unmasked_rows(program: Program, origin: np.ndarray) -> np.ndarray:
    """Those of the made-up rows whose label counts in every class."""
    rows = _probe_rows(origin)
    labels = np.tile(np.arange(program.n_classes, dtype=float if program.regression else int), len(rows))
    hidden = hidden_labels(program, rows.repeat(program.n_classes, 0), Likelihoods(labels))
    return hidden.reshape(len(rows), -1).sum(1) == 0


@jit_with(small=ONCE, static=1)
def _log_joint(program: Program, params: Params, rows: jax.Array) -> jax.Array:
    values = {LABEL: jnp.ones(1)} if program.regression and program.generative else {}
    return jax.vmap(lambda row: program.weighted.log_joint(params, row, values, False, bounded=False))(rows)
