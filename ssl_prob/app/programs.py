"""What --model names."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ssl_prob.program.signature import receivers_of
from ssl_prob.runtime import cache


def named_model(name: str) -> Any:
    """The word "auto", a built-in model at its defaults, or a function of a Python file, which is run."""
    if name == "auto":
        return name
    if ":" not in name:
        models = importlib.import_module("ssl_prob.models")
        if name not in models.__all__:
            raise ValueError(f"--model must be auto, {', '.join(models.__all__)} or FILE.py:FUNCTION, not {name!r}.")
        return getattr(models, name)()
    return named_function(name, "--model")


def named_function(name: str, option: str) -> Any:
    file, _, function = name.rpartition(":")
    spec = importlib.util.spec_from_file_location(
        f"ssl_prob_user_{'program' if option == '--model' else 'encoder'}", file
    )
    if spec is None or spec.loader is None or not Path(file).is_file():
        raise ValueError(f"{option} names {file}, but there is no such Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    cache.depend_on(Path(file))
    sys.path.append(str(Path(file).resolve().parent))  # it may import its neighbours
    try:
        spec.loader.exec_module(module)
        program = getattr(module, function, None)
        program = program() if isinstance(program, type) else program
    except Exception as error:
        raise ValueError(f"{file} failed to run: {type(error).__name__}: {error}") from error
    if not callable(program):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", None) == spec.name]
        raise ValueError(f"{file} defines no function {function!r}. It has: {', '.join(own) or 'none'}.")
    return program


def named_columns(name: str, columns: Collection[str]) -> tuple[str, ...]:
    """Those that the model takes as arguments. What is wrong with it is said later, once the answers are safe."""
    with contextlib.suppress(ValueError):
        if ":" in name:
            return receivers_of(named_model(name), columns).named
    return ()
