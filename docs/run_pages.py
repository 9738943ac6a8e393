"""Run the tutorials, and write their printed output and pictures into the manual.

    uv run python docs/run_pages.py

The screenshots of the report need Chromium on PATH. The tests run every page through `run_page`.
"""

import contextlib
import io
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import jax  # noqa: F401  (once it is loaded, the command line leaves this process and the user's cache alone)
from typer.testing import CliRunner

from ssl_prob.app.cli import app

DOCS = Path(__file__).resolve().parent
BLOCK = re.compile(r"^```(python|sh|text)\n(.*?)^```", re.M | re.S)


def run_page(page: Path) -> tuple[str, str]:
    """Run a page's `python` and `sh` blocks in order, in the current folder. An `sh` block is one `ssl-prob` command.

    Returns all that they printed, and the page with each `text` block replaced by the output of the block before it.
    """
    names, outputs = {"__name__": "page"}, []

    def run_block(block: re.Match) -> str:
        language, code = block.groups()
        if language == "text":
            return f"```text\n{outputs[-1].rstrip()}\n```"
        if language == "sh":
            result = CliRunner().invoke(app, shlex.split(code.removeprefix("ssl-prob ")), catch_exceptions=False)
            assert result.exit_code == 0, result.output
            outputs.append(result.stdout)
        else:
            lines_above = "\n" * block.string.count("\n", 0, block.start(2))  # so that a traceback gives the line
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(lines_above + code, page, "exec"), names)
            outputs.append(printed.getvalue())
        return block[0]

    refreshed = BLOCK.sub(run_block, page.read_text(encoding="utf-8"))
    return "\n".join(outputs), refreshed


def photograph(report: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page(viewport={"width": 860, "height": 800})
        tab.goto(report.resolve().as_uri())
        for section in ("answers", "curve", "map"):
            tab.locator(f"#{section}").screenshot(path=f"report_{section}.png")
        browser.close()


def main() -> None:
    from PIL import Image

    for page in sorted((DOCS / "tutorials").glob("*.md")):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            page.write_text(run_page(page)[1], encoding="utf-8")
            for report in Path().glob("biopsies_advice/report.html"):
                photograph(report)
            for picture in Path().glob("*.png"):  # a palette makes the files a third of the size
                small = Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
                small.save(DOCS / "figures" / picture.name, optimize=True)
        print(f"Wrote {page.relative_to(DOCS.parent)}")


if __name__ == "__main__":
    main()
