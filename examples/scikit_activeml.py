"""Fisher selection as a scikit-activeml query strategy, beside random sampling. Needs `pip install scikit-activeml`."""

import numpy as np
from skactiveml.base import SingleAnnotatorPoolQueryStrategy
from skactiveml.pool import RandomSampling
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import ssl_prob as sp


class FisherSelection(SingleAnnotatorPoolQueryStrategy):
    """Both libraries take one X and a partly filled y, and return positions in X."""

    def __init__(self, model, missing_label=np.nan, random_state=None):
        super().__init__(missing_label=missing_label, random_state=random_state)
        self.model = model

    def query(self, X, y, batch_size=1):
        fit = sp.fit(self.model, X, y, missing_label=self.missing_label)
        return sp.select(fit, X, y, batch_size, strategy="fisher").indices


X, X_test, truth, y_test = train_test_split(*load_breast_cancer(return_X_y=True), random_state=0)
first = [np.flatnonzero(truth == k)[i] for k in (0, 1) for i in (0, 1)]
classifier = sp.Classifier(sp.models.logistic())

for strategy in (FisherSelection(classifier.model), RandomSampling(random_state=0)):
    y = np.full(len(X), np.nan)
    y[first] = truth[first]
    accuracies = []
    for _ in range(5):
        asked = strategy.query(X, y, batch_size=5)
        y[asked] = truth[asked]
        accuracies.append(classifier.fit(X, y).score(X_test, y_test))
    print(f"{type(strategy).__name__:16} test accuracy at 9, 14, ... 29 labels:", *(f"{a:.1%}" for a in accuracies))
