"""EM, sped up by squared extrapolation (Varadhan and Roland, 2008).

Where a source has no other to check it, each step of plain EM moves it only by the share of rows that are labeled.
"""

from collections.abc import Callable

import numpy as np

CYCLES = 20  # of three steps
GROWTH = 4.0  # of the longest stride, each time that it is taken

State = list[np.ndarray]


def fixed_point(step: Callable[[State], State], state: State, tol: float) -> State:
    """The state that `step` leaves alone, to within about `tol`. The result always comes from a plain step."""
    longest = GROWTH
    for _ in range(CYCLES):
        first = step(state)
        second = step(first)
        change = [b - a for a, b in zip(state, first, strict=True)]
        bend = [c - 2 * b + a for a, b, c in zip(state, first, second, strict=True)]
        stride = np.clip(_norm(change) / (_norm(bend) + 1e-300), 1, longest)
        if stride * max(np.abs(part).max() for part in change) < tol:
            return second
        leap = [a + 2 * stride * r + stride**2 * v for a, r, v in zip(state, change, bend, strict=True)]
        state = step(leap)
        if _norm([b - a for a, b in zip(leap, state, strict=True)]) > GROWTH * _norm(change):  # it overshot
            state = second
            longest = max(stride / GROWTH, 1.0)
        elif stride == longest:
            longest *= GROWTH
    return state


def _norm(state: State) -> float:
    return float(np.sqrt(sum(np.square(part).sum() for part in state)))
