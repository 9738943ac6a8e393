"""`ssl-prob demo`: the three answers on scikit-learn's copy of the UCI digits (Alpaydin and Kaynak)."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import ssl_prob as sp

POOL, LABELS_A_CLASS, COLUMNS, NEXT = 1200, 5, 16, 8


def run() -> None:
    pixels, digits = load_digits(return_X_y=True)
    pool, test = np.split(np.random.default_rng(0).permutation(len(digits)), [POOL])
    x = PCA(COLUMNS, svd_solver="full").fit(pixels[pool]).transform(pixels)
    X, y = x[pool], np.full(POOL, None)
    for digit in range(10):
        y[np.flatnonzero(digits[pool] == digit)[:LABELS_A_CLASS]] = digit
    model, n_labeled = sp.models.gaussian(), 10 * LABELS_A_CLASS
    print(f"{POOL:,} handwritten digits, of which {n_labeled} are labeled. {len(test)} more are kept aside as a test.")
    print(f"The model is a Gaussian for each digit, on {COLUMNS} principal components.", flush=True)

    fit, alone = sp.fit(model, X, y), sp.fit(model, X, y, unlabeled_weight=0)
    print("\n1. Fit: accuracy on the test digits")
    for name, fitted in {"without the unlabeled rows": alone, "with the unlabeled rows": fit}.items():
        print(f"  {name:28}{np.mean(fitted.predict(x[test]) == digits[test]):.1%}", flush=True)

    print(f"\n2. Value: the model's promise, and a check on the {n_labeled} labels alone")
    print(sp.value(fit, X, y), flush=True)

    batch = sp.select(fit, X, y, NEXT)
    print("\n3. Select: the rows to label next")
    for row, gain, p in zip(batch.indices, batch.gains, fit.predict_proba(X[batch.indices]), strict=True):
        guesses = " or ".join(f"{fit.classes[k]} ({p[k]:.0%})" for k in np.argsort(-p)[:2])
        print(f"  row {row:<6}{guesses:22}gain {gain:.1e}")
    print("\nOn your own table: ssl-prob advise FILE --label COLUMN")
