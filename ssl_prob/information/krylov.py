"""Quadratic forms in the inverse of an operator, for a batch of vectors at once."""

from collections.abc import Callable, Sequence

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]  # (batch, size) -> (batch, size), symmetric and non-negative

MAX_SOLVE_STEPS, MAX_LANCZOS_STEPS = 400, 40


def _dots(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)[:, None]


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.divide(a, b, out=np.zeros(np.broadcast_shapes(a.shape, b.shape)), where=b > 0)


def diagonal(operator: Operator, shape: tuple[int, int]) -> np.ndarray:
    """Ruiz scaling from random signs: the diagonal of a diagonal operator, and a good scale for others."""
    rng, estimate = np.random.default_rng(0), np.ones(shape[1])
    for _ in range(12):
        scale = _ratio(np.ones(1), np.sqrt(estimate))
        rows = [operator(scale * rng.choice([-1.0, 1.0], shape)) for _ in range(max(1, 2 // shape[0]))]
        lengths = scale * np.sqrt(np.mean(np.square(np.concatenate(rows)), axis=0))
        estimate = estimate * lengths
        if np.mean((lengths > 3) | ((lengths < 1 / 3) & (lengths > 0))) < 0.01:
            break
    return estimate


def solve(operator: Operator, scale: np.ndarray, b: np.ndarray, tol: float = 1e-4) -> tuple[np.ndarray, bool]:
    """Conjugate gradients with the diagonal preconditioner `scale`, until bᵀx has settled to `tol`."""
    inverse = _ratio(np.ones(1), scale)
    x = np.zeros_like(b)
    residual = b.copy()
    direction = inverse * b
    size = first = _dots(residual, direction)
    gains: list[np.ndarray] = []
    for _ in range(MAX_SOLVE_STEPS):
        product = operator(direction)
        step = _ratio(size, _dots(direction, product))
        x += step * direction
        residual -= step * product
        gains.append(step * size)
        scaled = inverse * residual
        size, previous = _dots(residual, scaled), size
        # On an ill-conditioned operator the gains can pause long before the end, but the residual is then still large.
        settled = np.sum(gains[-3:]) <= tol * np.sum(gains)
        if size.sum() <= (1e-2 if settled else 1e-3 * tol) * first.sum():
            return x, True
        direction = scaled + _ratio(size, previous) * direction
    return x, False


def resolvent(
    inverse: Operator, lost: Sequence[Operator], probes: list[np.ndarray], ceiling: float
) -> tuple[np.ndarray, float]:
    """Each group's mean zᵀ(B - L)⁻¹z over its probes, and their bias. `lost` holds at least four samples of L.

    The form is the series Σ mₖ, mₖ = zᵀ(B⁻¹L)ᵏB⁻¹z. A node that meets itself inflates a term, so the first
    terms take each L from another group. Only if that makes little difference is one sample used throughout.
    """
    others = [[lost[(i + k) % len(lost)] for k in (1, 2, 3)] for i in range(len(lost))]
    m = np.array([_moments(inverse, own, z) for own, z in zip(others, probes, strict=True)])
    _, first, second, third, repeated = m.mean(0)
    if first <= 0:
        return m[:, 0], 0.0
    ratio = float(np.clip(second / first, 0, ceiling))
    if (inflation := (repeated - second) / first / (1 - ratio)) < 0.1:
        forms = np.array([_lanczos(inverse, own[0], z, ceiling).mean() for own, z in zip(others, probes, strict=True)])
        return forms, abs(inflation * (forms - m[:, 0]).mean())
    # The rest of the series as a geometric one. Its ratio can only rise, and the last rise stands for the error.
    later = float(np.clip(third / second, ratio, (ratio + ceiling) / 2)) if second > 0 else ratio
    forms = m[:, 0] + np.maximum(m[:, 1] + m[:, 2] / (1 - later), 0)
    return forms, abs(second) * (1 / (1 - later) - 1 / (1 - ratio) + later / (1 - later) / 2)


def _moments(inverse: Operator, lost: list[Operator], z: np.ndarray) -> np.ndarray:
    """m₀ to m₃ without bias, and m₂ from one sample used twice."""
    x = inverse(z)
    a, b = lost[0](x), lost[1](x)
    solved = inverse(a)
    pairs = [(z, x), (x, (a + b) / 2), (solved, b), (lost[2](solved), inverse(b)), (solved, a)]
    return np.array([_dots(*pair).mean() for pair in pairs])


def _lanczos(inverse: Operator, lost: Operator, z: np.ndarray, ceiling: float) -> np.ndarray:
    """zᵀ(B - L)⁻¹z by Lanczos on B⁻¹L, whose eigenvalues are known to be at most `ceiling`.

    L is sampled, so it can exceed that; clipping its Ritz values keeps B - L positive.
    """
    q = inverse(z)
    norm = np.sqrt(np.maximum(_dots(z, q), 0))
    q, image, previous = _ratio(q, norm), _ratio(z, norm), 0.0  # image = B q
    tridiagonal = np.zeros((len(z), MAX_LANCZOS_STEPS + 1, MAX_LANCZOS_STEPS + 1))
    forms = [norm[:, 0] ** 2]
    for j in range(MAX_LANCZOS_STEPS):
        residual = lost(q)
        alpha = _dots(residual, q)
        tridiagonal[:, j, j] = alpha[:, 0]
        values, vectors = np.linalg.eigh(tridiagonal[:, : j + 1, : j + 1])
        forms.append(forms[0] * (vectors[:, 0] ** 2 / (1 - np.clip(values, 0, ceiling))).sum(1))
        if j > 1 and np.abs(forms[-1] - forms[-3]).sum() <= 2e-3 * forms[-1].sum():
            break
        residual = residual - alpha * image - previous
        q = inverse(residual)
        beta = np.sqrt(np.maximum(_dots(residual, q), 0))
        beta[beta < 1e-6] = 0
        tridiagonal[:, j + 1, j] = beta[:, 0]
        q, image, previous = _ratio(q, beta), _ratio(residual, beta), beta * image
    return forms[-1]
