"""The README, the manual, the examples and the demo all run, and the manual lists the public names."""

import inspect
import re
import runpy
import sys
from pathlib import Path

import pytest
from labeling import run

import ssl_prob as sp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile(code_of(page), page.name, "exec"), {"__name__": "page"})
    assert not re.search(r"\bnan\b", capsys.readouterr().out)


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_an_example_runs(example, monkeypatch, capsys):
    if "skactiveml" in example.read_text(encoding="utf-8"):
        pytest.importorskip("skactiveml")
    monkeypatch.setattr(sys, "argv", [example.name])
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed and not re.search(r"\bnan\b", printed)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_demo_gives_the_three_answers():
    output = run("demo").stdout
    without, using = map(float, re.findall(r"the unlabeled rows +([\d.]+)%", output))
    assert 70 < without < using - 2 < 98
    assert re.search(r"verdict +(probably )?helps", output)
    assert float(re.search(r"promise +as good as ([\d,]+)", output)[1].replace(",", "")) > 100  # from 50 labels
    assert len(set(re.findall(r"^  row (\d+)", output, re.M))) == 8


def spelled(name, thing):
    """As docs/api.md writes it: the names of the arguments, and which of them are keywords only."""
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return f"`{name}`"
    parameters = [p.replace(annotation=p.empty, default=p.empty) for p in inspect.signature(thing).parameters.values()]
    return f"`{name}{inspect.Signature(parameters)}`"


def test_the_api_page_is_the_public_surface():
    """Released names and arguments must keep working, so none may come or go unnoticed."""
    modules = {"sp": sp, "sp.models": sp.models, "sp.plots": sp.plots, "sp.margin": sp.margin}
    public = {
        spelled(f"{prefix}.{n}", getattr(module, n)) for prefix, module in modules.items() for n in module.__all__
    }
    listed = re.findall(r"^\| (`sp\.[^`]*`)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.M)
    assert set(listed) == public
