"""A first batch for a blend that has no label, but knows its classes by their names or by guesses."""

from dataclasses import replace

import numpy as np

from ssl_prob.selection.coverage import varied
from ssl_prob.selection.request import Choice, Request

LEAD = 1.2  # how many times an equal share of the probability a row must give a class, to stand for it


def one_of_each(request: Request) -> Choice:
    """The surest row of each class, the largest class first, and then varied rows. A fit with no opinion gets those."""
    log_p = request.tasks[0].rows.believed if len({task.asker for task in request.tasks}) == 1 else None
    if log_p is None or len(request.labeled):
        return varied(request)
    said = log_p.argmax(1)
    sure = log_p.max(1) > np.log(LEAD / log_p.shape[1])
    free = request.free[sure[request.free]]
    sizes = np.bincount(said[free], minlength=log_p.shape[1])
    sizes[said[request.first]] = 0
    wanted = np.argsort(-sizes, kind="stable")[: min(np.count_nonzero(sizes), request.n)]
    own = [free[said[free] == k] for k in wanted]
    rows = np.array([some[np.argmax(log_p[some].max(1) - np.log(request.cost[some]))] for some in own], int)
    rest = request.free[~np.isin(request.free, rows)]
    return varied(replace(request, first=np.r_[request.first, rows], free=rest, n=request.n - len(rows)))
