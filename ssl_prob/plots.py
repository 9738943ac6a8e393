"""Plots for planning. Each draws on `ax`, or on a new Matplotlib figure, and returns the axes."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from ssl_prob.api.design import Design
from ssl_prob.information.summary import Information

__all__ = ["cheapest_mix", "comparison", "design", "labels_needed", "risk_grid", "spectrum"]


def risk_grid(
    info: Information,
    n_labeled: Sequence[float],
    n_unlabeled: Sequence[float],
    *,
    prior: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The large-sample risk against the labeled rows, with a line for each number of unlabeled ones.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> fit = sp.fit(sp.models.gaussian("tied"), X, y)
        >>> info = sp.fisher(fit.model, fit.params, X)
        >>> ax = sp.plots.risk_grid(info, [10, 100], [0, 1000])
    """
    ax = _axes(ax, xlabel="labeled rows", ylabel="large-sample excess log loss", xscale="log", yscale="log")
    for count, risks in info.risk_grid(n_labeled, n_unlabeled, prior=prior).items():
        ax.plot(risks.index, risks.to_numpy(), marker="o", label=f"{count:,.0f}")
    ax.legend(title="unlabeled rows", frameon=False)
    return ax


def labels_needed(
    info: Information, risk: float, n_unlabeled: Sequence[float], *, prior: bool = False, ax: Axes | None = None
) -> Axes:
    """The labels that reach `risk`, against the unlabeled rows beside them.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> fit = sp.fit(sp.models.gaussian("tied"), X, y)
        >>> info = sp.fisher(fit.model, fit.params, X)
        >>> ax = sp.plots.labels_needed(info, 0.01, [0, 1000])
    """
    needed = [info.labels_needed(risk, count, prior=prior) for count in n_unlabeled]
    ax = _axes(ax, xlabel="unlabeled rows", ylabel=f"labels for a risk of {risk:g}")
    ax.plot(n_unlabeled, needed, marker="o")
    ax.set_ylim(bottom=0)
    return ax


def cheapest_mix(
    info: Information,
    risk: float,
    labeled_price: float,
    unlabeled_price: float,
    *,
    prior: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """The cost of each mix that reaches `risk`, with the cheapest marked.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> fit = sp.fit(sp.models.gaussian("tied"), X, y)
        >>> info = sp.fisher(fit.model, fit.params, X)
        >>> ax = sp.plots.cheapest_mix(info, 0.01, labeled_price=1.0, unlabeled_price=0.01)
    """
    best = info.cheapest_mix(risk, labeled_price, unlabeled_price, prior=prior)
    middle = best["n_unlabeled"] or best["n_labeled"]
    counts = np.unique(np.round(middle * np.array([0, 0.5, 0.8, 1, 1.4, 2])))  # few, as each is checked by fits
    costs = [labeled_price * info.labels_needed(risk, n, prior=prior) + unlabeled_price * n for n in counts]
    ax = _axes(ax, xlabel="unlabeled rows", ylabel=f"cost of a risk of {risk:g}")
    ax.plot(counts, costs, marker=".")
    mix = f"{best['n_labeled']:,} labeled and {best['n_unlabeled']:,} unlabeled"
    ax.plot([best["n_unlabeled"]], [best["cost"]], "o", label=mix)
    ax.legend(frameon=False)
    return ax


def design(plan: Design, budgets: Sequence[float] | None = None, *, ax: Axes | None = None) -> Axes:
    """The large-sample error against the budget, for the best mix and for each kind of row that would do by itself.

    Example:
        >>> import ssl_prob as sp
        >>> from sklearn.datasets import load_iris
        >>> X, species = load_iris(return_X_y=True)
        >>> fit = sp.fit(sp.models.gaussian("tied"), X[50:, 2:3], species[50:])
        >>> plan = sp.design(fit.model, fit.params, X[50:, 2:3], {"x": 0.05, ("x", "y"): 10}, 2000, "mean[0,0]")
        >>> ax = sp.plots.design(plan)
    """
    curve = plan.curve((plan.cost * np.geomspace(0.25, 4, 13)).tolist() if budgets is None else budgets)
    aim = "excess log loss" if plan.quantity is None else f"standard error of {plan.quantity}"
    ax = _axes(ax, xlabel="budget", ylabel=aim, xscale="log", yscale="log")
    for name, errors in curve.items():
        if name == "best mix":
            ax.plot(errors.index, errors.to_numpy(), label=name)
        elif errors.iloc[-1] < 0.9 * errors.iloc[0]:
            ax.plot(errors.index, errors.to_numpy(), "--", label=f"only {name}")
    ax.plot([plan.cost], [plan.error], "o", color="black", label="this plan")
    ax.legend(frameon=False)
    return ax


def spectrum(info: Information, *, ax: Axes | None = None) -> Axes:
    """What an unlabeled row is worth along each principal direction.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> fit = sp.fit(sp.models.gaussian("tied"), X, y)
        >>> info = sp.fisher(fit.model, fit.params, X)
        >>> ax = sp.plots.spectrum(info)
    """
    ax = _axes(ax, xlabel="direction", ylabel="worth of an unlabeled row, in labeled ones", ylim=(0, 1))
    ax.bar(1 + np.arange(len(info.spectrum)), info.spectrum[::-1])
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    return ax


def comparison(table: pd.DataFrame, *, ax: Axes | None = None) -> Axes:
    """The promises in a table from `sp.compare`.

    Example:
        >>> import ssl_prob as sp
        >>> X, y = [[0.0], [0.3], [0.6], [2.4], [4.7], [5.0]], ["a", None, None, None, None, "b"]
        >>> fit = sp.fit(sp.models.gaussian("tied"), X, y)
        >>> ax = sp.plots.comparison(sp.compare({"tied": fit}, X))
    """
    ax = _axes(ax, xlabel="equivalent labels, if the model is right")
    ax.bar_label(ax.barh(table.index.astype(str), table["equivalent_labels"]), fmt="{:,.0f}", padding=3)
    ax.invert_yaxis()
    ax.margins(x=0.12)
    return ax


def _axes(ax: Axes | None, **settings: object) -> Axes:
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.set(**settings)
    return ax
