"""The manual's examples run, its links resolve, and it covers the whole public API."""

import json
import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import covey
from covey.cli.main import app

ROOT = Path(__file__).parents[1]
README, CONTRIBUTING, DOCS = ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "docs"
SITE_PAGES = sorted(DOCS.rglob("*.md"))
REFERENCE_PAGES = sorted(DOCS.glob("reference/*.md"))
PAGES = [README, CONTRIBUTING, *SITE_PAGES]
FENCED_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read_page(page):
    return page.read_text("utf-8")


def read_prose(page):
    return FENCED_BLOCK.sub("", read_page(page))


def find_local_links(page):
    targets = re.findall(r'(?:\]\(|<img src=")([^)"\s]+)', read_prose(page))
    return [target for target in targets if "://" not in target]


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def iter_examples(page):
    """Yield each Python block as a code object, and each covey command as an argument list."""
    text = read_page(page)
    for block in FENCED_BLOCK.finditer(text):
        language, code = block.groups()
        if language == "python":
            # The padding makes traceback line numbers match the page.
            yield compile("\n" * text.count("\n", 0, block.start(2)) + code, page, "exec")
        elif language in ("sh", "bash"):
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("covey "):
                    yield shlex.split(line, comments=True)[1:]


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(iter_examples(page))], ids=get_page_id
)
def test_examples_run_in_order_in_an_empty_directory(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for example in iter_examples(page):
        if isinstance(example, list):
            result = CliRunner().invoke(app, example, catch_exceptions=False)
            assert result.exit_code == 0, f"covey {shlex.join(example)}\n{result.output}"
        else:
            exec(example, namespace)


def test_readme_output_matches_its_comments(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(next(iter_examples(README)), {})
    expected = re.findall(r"^print\(.*\)  # (.*)", read_page(README), re.MULTILINE)
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_resolve(page):
    for link in find_local_links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in find_anchors(target), link
        # The built site contains only the docs directory.
        assert page not in SITE_PAGES or target.resolve().is_relative_to(DOCS.resolve()), link


@pytest.mark.parametrize(
    ("index_page", "pattern"),
    [(README, "*.md"), (CONTRIBUTING, "internals/*.md")],
    ids=["user", "internals"],
)
def test_every_page_is_linked_from_its_index(index_page, pattern):
    linked_pages = {ROOT / link for link in find_local_links(index_page)}
    assert set(DOCS.glob(pattern)) - linked_pages == set()


def test_site_navigation_lists_exactly_the_pages():
    navigation = tomllib.loads(read_page(ROOT / "zensical.toml"))["project"]["nav"]
    paths = re.findall(r'"([^"]+\.md)"', json.dumps(navigation))
    assert sorted(DOCS / path for path in paths) == SITE_PAGES


def test_api_overview_lists_exactly_the_public_names():
    names = set(re.findall(r"`covey\.(\w+)", read_prose(DOCS / "python-api.md")))
    assert names == {*covey.__all__, "table"}


def test_api_reference_lists_exactly_the_public_paths():
    text = "".join(map(read_page, REFERENCE_PAGES))
    expected = {
        *(name for name in covey.__all__ if name != "plot"),
        *(f"plot.{name}" for name in covey.plot.__all__),
        *(f"table.reading.{name}" for name in ("ReadError", "open_stream", "read_source")),
    }
    assert set(re.findall(r"^::: covey\.(\S+)", text, re.MULTILINE)) == expected


def test_every_plot_function_is_documented():
    names = re.findall(r"`(?:plot\.)?(\w+)", read_prose(DOCS / "plotting.md"))
    assert set(covey.plot.__all__) - set(names) == set()


def test_gallery_script_draws_every_figure():
    build_gallery_script = runpy.run_path(str(DOCS / "build_gallery.py"))["build_gallery_script"]
    script = build_gallery_script(read_page(DOCS / "gallery.md"))
    names = re.findall(r'^Plotly\.newPlot\("figure-(\w+)"', script, re.MULTILINE)
    assert sorted(names) == sorted(set(covey.plot.__all__) - {"cluster_color"})


def test_every_public_name_has_a_docstring():
    public = [getattr(module, name) for module in (covey, covey.plot) for name in module.__all__]
    assert [value for value in public if not value.__doc__] == []


def test_command_line_page_lists_exactly_the_commands_and_options():
    page, program = read_prose(DOCS / "command-line.md"), get_command(app)
    commands = program, *program.commands.values()
    flags = {flag for command in commands for option in command.params for flag in option.opts}
    flags = {"--help", *(flag for flag in flags if flag.startswith("-"))}
    assert set(re.findall(r"[` ](--[a-z][a-z-]*|-[a-z]\b)", page)) == flags
    assert set(re.findall(r"`covey ([a-z]+)", page)) == set(program.commands)
