"""Notice that a program cannot follow its own labels, in which case its information is a poor guide."""

import numpy as np

from ssl_prob.selection.coverage import embedded, squared_distances
from ssl_prob.selection.task import Task

LEAST, MOST = 10, 500  # labels
CLEARLY = 1.5  # standard errors
PRECISION, RIDGE = 1.5, 0.2  # of the kernel, for rows whose variances add up to 1


def misfits(task: Task, rng: np.random.Generator) -> bool:
    """Whether the fit gets clearly more of its labels wrong than a kernel regression does that has not seen them."""
    program, rows = task.rows.fit.program, np.flatnonzero(task.labeled)
    if program.regression or program.indicator or len(rows) < LEAST:
        return False
    rows = rows if len(rows) <= MOST else np.sort(rng.choice(rows, MOST, replace=False))
    truth, z = task.codes[rows], embedded(task.rows.pool.x[rows])
    distances = squared_distances(z, z)
    inverse = np.linalg.inv(
        1 + np.exp(-PRECISION * distances / (distances.mean() + 1e-300)) + RIDGE * np.eye(len(rows))
    )
    indicators = np.eye(program.n_classes)[truth]
    left_out = indicators - inverse @ indicators / inverse.diagonal()[:, None]
    excess = 1.0 * (task.rows.predicted(rows) != truth) - (left_out.argmax(1) != truth)
    return bool(excess.sum() > CLEARLY * np.sqrt(np.abs(excess).sum()))
