"""Each public function and class shows how it is called, and what it shows is true."""

import doctest

import pytest

import ssl_prob as sp

PUBLIC = {
    f"{module.__name__}.{name}": thing
    for module in (sp, sp.models, sp.plots, sp.margin)
    for name in module.__all__
    if callable(thing := getattr(module, name)) and thing not in (sp.FitWarning, sp.ProgramError)
}


def example_of(name):
    return doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)


def test_every_public_docstring_has_an_example():
    assert not [name for name in PUBLIC if not example_of(name).examples]


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert not doctest.DocTestRunner().run(example_of(name)).failed
