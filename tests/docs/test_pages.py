"""The manual's links, flags and files exist. test_blocks.py runs its examples."""

import ast
import re

import click
import pytest

from farm.cli.main import COMMANDS, farm
from tests.commands import ROOT
from tests.docs.manual import DOCS, PAGES, blocks, page_id, prose

DIRECTIVES = ("{toctree}", "{eval-rst}")
every_page = pytest.mark.parametrize("page", PAGES, ids=page_id)


def command(name):
    return farm.get_command(click.Context(farm), name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        file = page.parent / target if target else page
        assert file.exists(), target
        assert not anchor or anchor in anchors(file), f"{target}#{anchor}"


@every_page
def test_files_that_are_named_exist(page):
    named = re.findall(r"(?<![\w/.~-])(?:benchmarks|configs|scripts|tests)/[\w/.-]*\w", page.read_text())
    named += [block.run_by for block in blocks(page) if block.run_by]
    assert [name for name in named if not (ROOT / name).exists()] == []


@every_page
def test_no_example_escapes_being_run(page):
    assert {block.language for block in blocks(page)} <= {
        "bash",
        "python",
        "yaml",
        "json",
        "text",
        *DIRECTIVES,
    }


@every_page
def test_commands_take_the_flags_that_are_shown(page):
    text = page.read_text().replace("\\\n", " ")
    for name, rest in re.findall(rf"(?:^|`)farm ({'|'.join(COMMANDS)})\b([^`\n|#]*)", text, re.MULTILINE):
        known = {flag for param in command(name).params for flag in (*param.opts, *param.secondary_opts)}
        assert set(re.findall(r" (--[a-z-]+)", rest)) <= known | {"--help"}, f"farm {name}{rest}"


def test_troubleshooting_quotes_messages_that_farm_prints():
    trees = (ast.parse(file.read_text()) for file in (ROOT / "farm").rglob("*.py"))
    texts = "\n".join(str(n.value) for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant))
    cells = re.findall(r"^\| (`.*?`) \|", (DOCS / "troubleshooting.md").read_text(), re.MULTILINE)
    quoted = re.findall("`(.*?)`", " ".join(cells))
    assert len(quoted) > 20 and [message for message in quoted if message not in texts] == []


def test_the_readme_lists_every_page_and_some_page_names_every_config():
    readme, *docs = PAGES
    listed = readme.read_text()
    assert [page.name for page in docs if f"({page.relative_to(ROOT)})" not in listed] == ["index.md"]
    shown = "".join(page.read_text() for page in docs)
    assert [file.name for file in (ROOT / "configs").glob("*.yaml") if file.name not in shown] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(name):
    assert re.search(rf"Examples?:\n +farm {name}\b", command(name).help)
