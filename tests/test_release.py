"""Everything that the release documented keeps working. Only public names are used, and the manual is not read.

The frozen list holds Python expressions, each with the outline that its result had at the release. A result may gain
arguments, keys and columns, but lose none.
"""

import ast
import contextlib
import inspect
import io
import json
import pickle
import pkgutil
import tomllib
import warnings
from collections.abc import Mapping
from pathlib import Path
from unittest import mock

import jax
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pandas as pd
import pytest
import scipy
import sklearn.model_selection

import ssl_prob as sp

ROOT = Path(__file__).parents[1]
FROZEN = tomllib.loads((ROOT / "tests/fixtures/release-dd3985b/interface.toml").read_text(encoding="utf-8"))
KINDS = {
    "None": type(None),
    "bool": bool | np.bool_,
    "int": int | np.integer,
    "float": float,
    "str": str,
    "Mapping": Mapping,
    "DataFrame": pd.DataFrame,
    "Index": pd.Index,
    "Axes": plt.Axes,
    "sequence": list | tuple,
}


def outline(value, at=""):
    """What a program may rely on in a result: kinds, keys, columns and arguments, but no numbers and no wording."""
    if isinstance(value, inspect.Signature):
        for position, p in enumerate(value.parameters.values()):
            name = f"**{p.name}" if p.kind is p.VAR_KEYWORD else p.name
            yield from [f"{name} at {position}"] * (p.kind <= p.POSITIONAL_OR_KEYWORD)
            yield from [name if p.default is p.empty else f"{name}={p.default!r}", name] * (p.kind > p.POSITIONAL_ONLY)
        return
    if isinstance(value, np.ndarray):
        yield f"{at}: {'float64 ' * (value.dtype == np.float64)}array of {value.ndim} axes".removeprefix(": ")
    elif kind := next((name for name, types in KINDS.items() if isinstance(value, types)), None):
        yield f"{at}: {kind}".removeprefix(": ")
    if isinstance(value, pd.DataFrame):
        yield from (f"{at}[{column}]" for column in value.columns)
        yield from (f"{at} by {name}".strip() for name in [*value.index.names, *value.columns.names] if name)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from outline(item, f"{at}.{key}")
    elif isinstance(value, list | tuple):
        for item in value:
            yield from () if isinstance(item, str) else outline(item, f"{at}[]")  # messages come and go


def command(line, status=0):
    """What the installed command prints."""
    script = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["scripts"]["ssl-prob"]
    printed, ended = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), 0
    with mock.patch("sys.argv", ["ssl-prob", *line.split()]), contextlib.redirect_stdout(printed):
        try:
            pkgutil.resolve_name(script)()
        except SystemExit as stop:
            ended = stop.code or 0
    assert ended == status
    return printed.buffer.getvalue().decode()


def raised(call):
    with warnings.catch_warnings(action="error", category=sp.FitWarning), pytest.raises(Exception) as caught:  # noqa: B017
        call()
    return caught.value


def within(block, call):
    with block:
        return call()


def program(x, y=None, n_classes=2):
    mean = numpyro.sample("mean", dist.Normal(0.0, 10.0).expand([n_classes, x.shape[1]]).to_event(2))
    with numpyro.plate("rows", x.shape[0]):
        y = numpyro.sample("y", dist.Categorical(logits=np.zeros(n_classes)), obs=y)
        numpyro.sample("x", dist.Normal(mean[y], 1.0).to_event(1), obs=x)


def regression(x, y=None):
    w = numpyro.sample("w", dist.Normal(0.0, 10.0).expand([x.shape[1]]).to_event(1))
    with numpyro.plate("rows", x.shape[0]):
        numpyro.sample("y", dist.Normal(x @ w, 1.0), obs=y)


def evaluate(expression, scope):
    """A name under `given` is worked out when it is first needed, so any test can run alone."""
    for name in (node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)):
        if name in FROZEN["given"] and name not in scope:
            scope[name] = evaluate(FROZEN["given"][name], scope)
    with warnings.catch_warnings(action="ignore", category=sp.FitWarning):  # a later release may warn of more
        return eval(expression, scope)


@pytest.fixture(scope="module")
def scope(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("release")):
        Path("mine.py").write_text(
            f"import numpy as np, numpyro, numpyro.distributions as dist\n{inspect.getsource(program)}"
        )
        modules = {"sp": sp, "np": np, "pd": pd, "plt": plt, "jax": jax, "optax": optax, "scipy": scipy}
        modules |= {"sklearn": sklearn, "json": json, "pickle": pickle, "io": io, "Path": Path}
        tools = [command, raised, within, program, regression, inspect.signature]
        yield modules | {tool.__name__: tool for tool in tools}


def slow_unless_a_signature(expressions):
    return [e if e.startswith("signature(") else pytest.param(e, marks=pytest.mark.slow) for e in expressions]


@pytest.mark.parametrize("expression", slow_unless_a_signature(FROZEN["outlines"]))
def test_a_result_holds_all_that_it_held(expression, scope):
    found = set(outline(evaluate(expression, scope)))
    assert [fact for fact in FROZEN["outlines"][expression] if fact not in found] == []


@pytest.mark.slow
@pytest.mark.parametrize("expression", FROZEN["true"])
def test_a_documented_statement_is_true(expression, scope):
    assert evaluate(expression, scope)
