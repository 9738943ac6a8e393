"""Write a selection strategy, use it to choose a batch, and compare it with the built-in ones."""

import numpy as np
from sklearn.datasets import load_breast_cancer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

import ssl_prob as sp


def doubtful_and_typical(query):
    """Information density (Settles and Craven, 2008): a row's uncertainty, times its likeness to the other rows."""
    rows = query.X[query.candidates]
    doubt = 1 - query.fit.predict_proba(rows).max(axis=1)
    score = doubt * rbf_kernel(rows).mean(axis=1) / query.cost[query.candidates]
    return query.candidates[np.argsort(-score)[: query.n]]


cells, diagnosis = load_breast_cancer(return_X_y=True)
X, X_test, truth, y_test = train_test_split(scale(cells), diagnosis, random_state=0)
y = np.where(np.arange(len(X)) < 10, truth, np.nan)
model = sp.models.logistic()

print(sp.select(sp.fit(model, X, y), X, y, 4, strategy=doubtful_and_typical, random_share=0.25))
print(sp.simulate(model, X, truth, X_test, y_test, [10, 20, 30], strategies=[doubtful_and_typical, "random"], runs=3))
