"""Seconds for "auto" and `sp.value` on 5,000 x 30 with 40 labels, from a fresh process: imports and compiling count."""

import time

STARTED = time.perf_counter()

import numpy as np  # noqa: E402

import ssl_prob as sp  # noqa: E402

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    truth = rng.integers(4, size=5000)
    X = rng.normal(size=(5000, 30)) + 0.6 * rng.normal(size=(4, 30))[truth]
    y = np.where(np.arange(5000) < 40, truth, np.nan)
    print(sp.value(sp.fit("auto", X, y), X, y))
    print(f"{time.perf_counter() - STARTED:.1f} s, and {time.process_time():.1f} s of CPU time")
