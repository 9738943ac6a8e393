"""Sources whose errors are known."""

import numpy as np
import pandas as pd


def source(rng, truth, accuracy, n_classes):
    wrong = (truth + rng.integers(1, n_classes, len(truth))) % n_classes
    return np.where(rng.random(len(truth)) < accuracy, truth, wrong)


def table(seed=0, n_rows=400, accuracy=0.8, n_labels=30, n_classes=3):
    """X with the column "llm", y, and the truth."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=n_rows)
    X = pd.DataFrame(rng.normal(size=(n_rows, 3)) + 1.5 * np.eye(3)[truth], columns=list("uvw"))
    names = np.array(["cat", "dog", "sea lion"], object)
    X["llm"] = names[source(rng, truth, accuracy, n_classes)]
    return X, np.where(np.arange(n_rows) < n_labels, names[truth], None), names[truth]
