"""Every recipe, command and link in the manual is real."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from specctl.cli import cli as root
from specctl.common.codes import CODES
from specctl.recipe.source import parse_source

TOP = Path(__file__).parents[1]
PAGES = [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    text = "".join(blocks(page, "(?:console|sh|bash|shell)")).replace("\\\n", " ")
    lines = re.findall(r"^(?:\$ )?specctl (.*)", text, re.MULTILINE)
    return [shlex.split(re.split(r" [|>] ", line)[0], comments=True) for line in lines]


def parse(command, arguments):
    """Raises a usage error without running anything."""
    context = command.make_context(command.name, list(arguments))
    if isinstance(command, click.Group):
        is_short_diff = command.name == "diff" and not set(arguments[:1]) & set(command.commands)
        name, *rest = ["runs", *arguments] if is_short_diff else arguments
        parse(command.resolve_command(context, [name])[1], rest)


@each_page
def test_recipes_are_valid(page):
    for text in blocks(page, "yaml"):
        if re.search(r"^(model|servers):", text, re.MULTILINE):
            assert parse_source(text, page).recipe.dataset


@each_page
def test_commands_parse(page):
    for arguments in commands(page):
        parse(root, arguments)


def test_the_checks_above_have_something_to_check():
    assert sum(len(commands(page)) for page in PAGES) > 15
    assert sum(len(blocks(page, "yaml")) for page in PAGES) > 2
    with pytest.raises(click.UsageError):
        parse(root, ["registry", "search", "--no-such-option"])


@each_page
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_page_is_listed():
    assert [
        page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()
    ] == []


@pytest.mark.engine
def test_the_tutorial_ends_in_a_command_to_deploy(cli, real_engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Other tiers share the cores, and a disturbed run exports nothing.
    monkeypatch.setattr("specctl.analysis.pass_guards._STARVED", 1)
    outcomes = [(words[0], cli(*words)) for words in commands(TOP / "docs" / "tutorial.md")]

    assert [(name, done.err) for name, done in outcomes if done.status] == []
    assert re.search(r"^(Deploy |Undecided: )", dict(outcomes)["apply"].out, re.MULTILINE)
    assert "vllm serve HuggingFaceTB/SmolLM2-135M-Instruct" in dict(outcomes)["export"].out


def test_troubleshooting_names_only_real_findings():
    rows = re.findall(r"(?m)^\| (.*?) \|", (TOP / "docs" / "troubleshooting.md").read_text())
    named = set(re.findall(r"`([a-z]+-[a-z-]+)`", " ".join(rows)))

    assert len(named) > 5 and named <= set(CODES)


@pytest.mark.engine
def test_the_python_example_runs(real_engine):
    (example,) = blocks(TOP / "docs" / "python.md", "python")
    printed = subprocess.check_output([sys.executable, "-c", example], text=True).splitlines()

    assert printed[-2].startswith("ngram 4 ")
    assert printed[-1] in ("speculate", "plain", "undecided")
