"""Pick the row that most lowers R = ½ tr(A⁻¹ I_p), add its information to A, and go on."""

from collections.abc import Sequence

import numpy as np

from ssl_prob.selection.factors import Design

PRECISION = 1e-10  # a gain this far below what was subtracted to reach it has lost most of its digits


def gains(design: Design) -> np.ndarray:
    """The fall in R from each candidate alone: ½ tr((I + G A⁻¹ Gᵀ)⁻¹ G A⁻¹ I_p A⁻¹ Gᵀ), by Woodbury's identity."""
    variance, reach = design.variance, design.reach
    if variance.shape[1] == 1:
        return 0.5 * reach[:, 0, 0] / (1 + np.abs(variance[:, 0, 0]))
    return 0.5 * np.einsum("ijj->i", np.linalg.solve(np.eye(variance.shape[1]) + variance, reach))


def label(design: Design, c: int) -> None:
    """Update every candidate for the label of `c`. The information does not depend on what that label is."""
    variance, reach = design.variance, design.reach
    values, vectors = np.linalg.eigh(variance[c])
    inverse_root = vectors / np.sqrt(1 + np.abs(values))
    u, w = design.label(c, inverse_root)
    half = u @ (w - 0.5 * u @ (inverse_root.T @ reach[c] @ inverse_root)).mT
    variance -= u @ u.mT
    reach -= half + half.mT


def greedy(
    designs: Sequence[Design], n: int, cost: np.ndarray, forced: int, turns: np.ndarray
) -> tuple[list[int], list[float]]:
    """Up to `n` candidates, by gain for cost, and their gains summed over the designs. The first `forced` come first.

    `cost` has a row for each design. Each row of `turns` in turn weighs the designs that decide a pick. The batch ends
    early when rounding would decide, which takes a label that says vastly more than the prior.
    """
    chosen, gained, free = [], [], np.ones(cost.shape[1], bool)
    noise = PRECISION * np.array([np.einsum("ijj->i", design.reach) for design in designs])
    for step in range(n):
        each, deciding = np.maximum([gains(design) for design in designs], 0.0), turns[step % len(turns)]
        score = deciding @ (each / cost)
        c = step if step < forced else int(np.where(free, score, -1.0).argmax())
        if step >= max(forced, 1) and score[c] < (deciding @ (noise / cost))[free].max():
            break
        chosen.append(c)
        gained.append(float(each[:, c].sum()))
        free[c] = False
        if step < n - 1:
            for design in designs:
                label(design, c)
    return chosen, gained
