"""A mask on the site y says which labels count. A label that it hides is a blank, in the fit and in every verb."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ssl_prob.errors import ProgramError
from ssl_prob.labels.evidence import Likelihoods
from ssl_prob.program.program import Program
from ssl_prob.program.site_density import unwrapped
from ssl_prob.program.trace import LABEL, Message, Params, run
from ssl_prob.runtime.blocks import BLOCK_NUMBERS, Matrix, as_dense
from ssl_prob.runtime.internals.jaxprs import dependencies
from ssl_prob.runtime.internals.label_sites import MASKED, STATED


def masks_labels(program: Program) -> bool:
    """Whether y has a mask that may hide a label. An `obs_mask` that reads no data only repeats the blanks."""
    if program.call.built_in:
        return False
    site: Message = {}

    def mask(params: Params, x: Array, latents: dict[str, Array]) -> dict[str, Array]:
        site.update(run(program.call, params, x, program.first_state() | latents)[LABEL])
        return {LABEL: jnp.asarray(site.get(STATED, True))}

    latents = {name: np.zeros((), int) for name in program.latents if name != LABEL}
    reads = dependencies(mask, params=program.zeros(), x=np.zeros((1, program.n_columns)), latents=latents)[0][LABEL]
    if reads - {"x"}:
        raise ProgramError(
            "The mask of site 'y' depends on a parameter or a latent site, but it says which labels count, so it must "
            "come from the data. To let a label be wrong, say so in its distribution."
        )
    return bool(reads) or site.get(MASKED, False)


def hidden_labels(program: Program, x: Matrix, labels: Likelihoods) -> np.ndarray:
    """Which rows have a label that the mask hides. A partial label is hidden if it would be as any of its classes."""
    hidden = np.zeros(len(labels), bool)
    if masks_labels(program):
        partial = np.flatnonzero(labels.partial)
        which, classes = np.nonzero(np.isfinite(labels[partial].log(program.n_classes)))
        rows = np.r_[np.flatnonzero(labels.sure), partial[which]]
        hidden[rows[~_masks(program, x[rows], np.r_[labels.codes[labels.sure], classes])[:, 0]]] = True
    return hidden


def require_present_rows(program: Program, x: Matrix) -> None:
    """A row that is masked as a whole would count as one that says nothing, and so dilute the others' information."""
    if not program.generative or not all(site.masked for site in program.observed.values()):
        return
    absent = ~_masks(program, x, np.zeros(x.shape[0], int)).any(1)
    if absent.any():
        raise ProgramError(
            f"The program masks all of row {absent.argmax()}, so that row is not there, and the information in an "
            "average row would be too low. Leave such rows out of X and y, or give them a sample_weight of 0."
        )


def _masks(program: Program, x: Matrix, y: np.ndarray) -> np.ndarray:
    """(rows, 1 + observed sites): whether the label counts, and whether any cell of each site does."""

    def of_row(row: Array, label: Array) -> Array:
        if program.regression:
            sites = program.on_row(program.zeros(), row, {}, {LABEL: label[None]})
        else:
            sites = program.on_row(program.zeros(), row, program.first_state() | {LABEL: label}, {})
        masks = [sites[LABEL].get(STATED), *(unwrapped(sites[name]).mask for name in program.observed)]
        return jnp.array([True if mask is None else jnp.any(mask) for mask in masks])

    # Programs that differ only in this mask are equal, so they must not share the compiled function.
    of_block = jax.jit(jax.vmap(of_row))
    found = np.zeros((len(y), 1 + len(program.observed)), bool)
    size = max(1, BLOCK_NUMBERS // program.n_columns)
    for start in range(0, len(y), size):
        rows = slice(start, start + size)
        found[rows] = of_block(as_dense(x[rows]), y[rows])
    return found
