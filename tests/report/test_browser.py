"""Reports in a real browser."""

import shutil
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

import covey
from covey.cli.main import app
from tests.customers import make_customers

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
MARKUP = '</script><b id="leak">x</b>'
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="no Chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    offline_flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=offline_flags)


@contextmanager
def open_page(browser, path, width):
    """Yield the page, then assert that it logged no errors and made no other requests."""
    page, errors = browser.new_page(viewport={"width": width, "height": 800}), []
    page.set_default_timeout(300_000)
    page.on(
        "console", lambda message: errors.append(message.text) if message.type == "error" else None
    )
    page.on("pageerror", errors.append)
    page.on(
        "request",
        lambda request: errors.append(request.url) if request.url != path.as_uri() else None,
    )
    page.goto(path.as_uri())
    yield page
    page.close()
    assert not errors


@needs_chromium
@pytest.mark.parametrize(
    ("command", "width", "n_figures"),
    [("explore --compare", 1200, 12), ("pca", 375, 9), ("tree", 375, 7)],
)
def test_figures_render_offline_and_markup_is_escaped(browser, tmp_path, command, width, n_figures):
    table = make_customers().with_columns(pl.col("id", "region", "segment") + MARKUP)
    table.rename({"spend": MARKUP}).write_csv(tmp_path / "table.csv")
    arguments = [str(tmp_path / "table.csv"), "--label", "segment", "--out", str(tmp_path)]
    assert CliRunner().invoke(app, [*command.split(), *arguments]).exit_code == 0
    with open_page(browser, tmp_path / "report.html", width) as page:
        page.wait_for_selector("body[data-drawn]")
        trace_counts = page.eval_on_selector_all(
            ".figure",
            "all => all.map(one => one.querySelectorAll('.trace, .hm image').length)",
        )
        assert len(trace_counts) == n_figures
        assert all(trace_counts)
        assert page.locator("#leak").count() == 0
        assert MARKUP in page.inner_text("#decisions")
        assert page.evaluate("document.documentElement.scrollWidth") <= width


@needs_chromium
def test_report_renders_in_notebook(browser, tmp_path):
    notebook = tmp_path / "notebook.html"
    notebook.write_text(
        '<meta charset="utf-8">' + covey.explore(make_customers())._repr_html_(), "utf-8"
    )
    with open_page(browser, notebook, 1000) as page:
        report = page.frame_locator("iframe")
        report.locator("body[data-drawn]").wait_for()
        assert report.locator("#figure-map .point").count() >= 240


@needs_chromium
def test_many_clusters_are_collapsed_and_outlier_is_clipped(browser, tmp_path):
    centers = 10.0 * np.indices((5, 4)).reshape(2, -1).T.repeat(30, axis=0)
    table = centers + np.random.default_rng(0).normal(size=centers.shape)
    table[0, 0] = 1e6
    (tmp_path / "report.html").write_text(covey.explore(table, 20).to_html(), "utf-8")
    with open_page(browser, tmp_path / "report.html", 375) as page:
        page.wait_for_selector("body[data-drawn]")
        assert page.locator("article:visible").count() == 6
        page.get_by_text("14 more groups").click()
        assert page.locator("article:visible").count() == 20
        assert "far values pulled in" in page.inner_text("#figure-map")
        assert (
            40 < page.evaluate("document.querySelector('#figure-map').layout.xaxis.range[1]") < 80
        )


def test_large_table_report_is_small_and_states_sample_size():
    table = make_customers(60_000).with_columns(noise=np.random.default_rng(0).normal(size=60_000))
    page = covey.explore(table, 3).to_html()
    assert len(page.encode()) < 7e6
    assert "from 3,000 of the rows" in page
