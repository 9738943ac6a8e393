"""The README, the manual, the examples and the demo all run, and the manual lists the public names."""

import inspect
import re
import runpy
import sys
from pathlib import Path

import pytest

import ssl_prob as sp
from tests.labeling import run

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "inference" / "README.md", *sorted(DOCS.rglob("*.md"))]
run_page = runpy.run_path(str(DOCS / "run_pages.py"))["run_page"]


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def pages_with_code():
    for page in PAGES:
        if re.search(r"^```(python|sh)$", page.read_text(encoding="utf-8"), re.M):
            yield pytest.param(page, id=name_of(page), marks=[pytest.mark.slow] * page.is_relative_to(DOCS))


def examples():
    for path in sorted((ROOT / "examples").glob("*.py")):
        marks = [pytest.mark.extras] if "skactiveml" in path.read_text(encoding="utf-8") else []
        yield pytest.param(path, id=path.name, marks=marks)


def words_of(text):
    return sorted(re.findall(r"[A-Za-z]+", text))


@pytest.mark.slow
@pytest.mark.parametrize("page", list(pages_with_code()))
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed, refreshed = run_page(page)
    assert not re.search(r"\bnan\b", printed)
    # Figures, and so their order, may differ between machines. If words differ, run docs/run_pages.py.
    assert words_of(refreshed) == words_of(page.read_text(encoding="utf-8"))


@pytest.mark.slow
@pytest.mark.parametrize("example", list(examples()))
def test_an_example_runs(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if "skactiveml" in example.read_text(encoding="utf-8"):
        pytest.importorskip("skactiveml")
    monkeypatch.setattr(sys, "argv", [example.name])
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed and not re.search(r"\bnan\b", printed)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_file_that_a_page_names_exists(page):
    for path in re.findall(r"`(\w+/[\w/]+\.py)`", page.read_text(encoding="utf-8")):
        assert (ROOT / path).exists() or (ROOT / "ssl_prob" / path).exists(), path


def test_every_page_is_linked_from_an_index():
    indexes = [DOCS / "index.md", DOCS / "results" / "index.md"]
    links = {index.parent / path for index in indexes for path in re.findall(r"\]\(([^)#]+)", index.read_text("utf-8"))}
    assert set(DOCS.rglob("*.md")) - {link.resolve() for link in links} == {DOCS / "index.md"}


@pytest.mark.slow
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
    listed = re.findall(r"^\| (`sp\.[^`]*`)", (DOCS / "api.md").read_text(encoding="utf-8"), re.M)
    assert set(listed) == public
