"""Choices that need no model: rows that stand for the pool, and clusters that no label has reached.

They also serve where a program cannot follow its own labels, as its information is then a poor guide.
"""

import heapq

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.sparse import issparse
from scipy.spatial.distance import squareform

from ssl_prob.features.transforms import tf_idf
from ssl_prob.runtime.blocks import Matrix
from ssl_prob.selection.dual import inner_products
from ssl_prob.selection.request import Choice, Request
from ssl_prob.selection.task import Task

SAMPLE = 2048  # rows that stand for the pool
CLUSTER_SAMPLE = 512
GAP = 2.0  # a cluster lies this many times further from all else than its own rows need to hold together
LEAST_GAP = 1 / 3  # of the pool's radius: in one or two columns, chance alone leaves many narrower gaps
SMALLEST = 0.01  # a cluster's share of the pool
LEAST, MOST = 10, 500  # labels, to tell if a fit misfits them
CLEARLY = 1.5  # standard errors
PRECISION, RIDGE = 1.5, 0.2  # of the kernel, for rows whose variances add up to 1


def embedded(x: Matrix) -> Matrix:
    """Dense columns in units of their spread, with gaps at the mean; sparse rows as tf-idf of length 1."""
    if issparse(x):
        return tf_idf(x, sublinear=False)  # a program's x may hold weights already, and not counts
    x = np.asarray(x, float)
    seen = ~np.isnan(x)
    mean = np.nansum(x, 0) / np.maximum(seen.sum(0), 1)
    centred = np.where(seen, x - mean, 0.0)
    sd = centred.std(0)
    return centred / np.where(sd > 1e-12 * np.abs(mean), sd, np.inf)


def squared_distances(first: Matrix, second: Matrix) -> np.ndarray:
    distances = inner_products(-2 * first, second)
    distances += (first * first).sum(1)[:, None]
    distances += (second * second).sum(1)
    return np.maximum(distances, 0, out=distances)


def _some(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return rows if len(rows) <= count else np.sort(rng.choice(rows, count, replace=False))


def varied(request: Request) -> Choice:
    """Greedy k-medoids: each row most lowers the squared distance from the pool to its nearest label.

    A gain is the share of that distance which the row removes. Rows beyond half the sample are drawn at random.
    """
    rng, given = request.rng, len(request.first)
    if not request.n:
        return Choice(request.first, np.zeros(given))
    sample, known = _some(request.free, SAMPLE, rng), _some(np.r_[request.labeled, request.first], SAMPLE, rng)
    z = embedded(request.x[np.r_[sample, known]])
    distances, to_known = np.split(squared_distances(z, z[: len(sample)]), [len(sample)])
    nearest = to_known.min(0) if len(known) else distances.max(0)
    cost = request.cost[sample]
    total = max(nearest.sum(), 1e-300)

    def entry(c: int) -> tuple[float, float, int]:
        return -np.maximum(nearest - distances[c], 0).sum() / total / cost[c], rng.random(), c

    # A gain can only fall as rows are chosen, so an old one is a bound.
    queue = sorted(map(entry, range(len(sample))))
    gains = []
    chosen: list[int] = []
    while len(chosen) < min(request.n, SAMPLE // 2):
        ratio, _, c = fresh = entry(heapq.heappop(queue)[2])
        if queue and ratio > queue[0][0]:
            heapq.heappush(queue, fresh)
            continue
        chosen.append(c)
        gains.append(abs(ratio) * cost[c])
        nearest = np.minimum(nearest, distances[c])
    rest = request.free[~np.isin(request.free, sample[chosen])]
    extra = rng.choice(rest, request.n - len(chosen), replace=False)
    return Choice(np.r_[request.first, sample[chosen], extra], np.r_[np.zeros(given), gains, np.zeros(len(extra))])


def unreached(
    x: Matrix, labeled: np.ndarray, free: np.ndarray, most: int, cost: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A central row of each of the largest clusters that a clear gap parts from every labeled row.

    A model is often surest of such rows, as they lie far from its boundaries, so no gain would lead there.
    """
    sample = _some(free, CLUSTER_SAMPLE, rng)
    known, m = _some(labeled, 2 * SAMPLE, rng), len(sample)
    smallest = max(3, SMALLEST * m)
    if m < smallest or not len(known) or not most:
        return np.zeros(0, int)
    z = embedded(x[np.r_[sample, known]])
    among, to_known = np.split(np.sqrt(squared_distances(z, z[:m])), [m])
    # All the labeled rows together are point m.
    merges = linkage(squareform(np.pad(np.c_[among, to_known.min(0)], ((0, 1), (0, 0))), checks=False), "single")
    members = [[i] for i in range(m + 1)]
    height = [0.0] * (m + 1)
    reached = [False] * m + [True]
    radius = np.sqrt(np.square(among).mean() / 2)
    floor = max(np.median(merges[:, 2]), LEAST_GAP * radius / GAP)
    found = []
    for first, second, gap, _ in merges:
        pair = int(first), int(second)
        found += [
            members[i]
            for i in pair
            if not reached[i] and len(members[i]) >= smallest and gap > GAP * max(height[i], floor) + 1e-6
        ]
        members.append(members[pair[0]] + members[pair[1]])
        height.append(gap)
        reached.append(reached[pair[0]] or reached[pair[1]])
    centres: list[int] = []
    for cluster in sorted(found, key=len, reverse=True):
        if len(centres) < most and not set(centres) & set(cluster):
            spread = among[np.ix_(cluster, cluster)].sum(1) + 1e-9
            centres.append(cluster[np.argmin(spread * cost[sample[cluster]])])
    return sample[centres]


def misfits(task: Task, rng: np.random.Generator) -> bool:
    """Whether the fit gets clearly more of its labels wrong than a kernel regression does that has not seen them."""
    program, rows = task.rows.fit.program, np.flatnonzero(task.labeled)
    if program.regression or program.indicator or len(rows) < LEAST:
        return False
    rows = _some(rows, MOST, rng)
    truth, z = task.codes[rows], embedded(task.rows.pool.x[rows])
    distances = squared_distances(z, z)
    inverse = np.linalg.inv(
        1 + np.exp(-PRECISION * distances / (distances.mean() + 1e-300)) + RIDGE * np.eye(len(rows))
    )
    indicators = np.eye(program.n_classes)[truth]
    left_out = indicators - inverse @ indicators / inverse.diagonal()[:, None]
    excess = 1.0 * (task.rows.predicted(rows) != truth) - (left_out.argmax(1) != truth)
    return bool(excess.sum() > CLEARLY * np.sqrt(np.abs(excess).sum()))
