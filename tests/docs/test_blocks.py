"""Every block of the manual runs as printed. For one page: pytest tests/docs/test_blocks.py -sk sweep"""

import re

import pytest

import farm
from tests.docs.manual import PAGES, TUTORIAL, blocks, follow, page_id

WITH_EXAMPLES = [page for page in PAGES if page != TUTORIAL and any(block.is_run for block in blocks(page))]


def test_the_tutorial_trains_a_policy_that_learns_and_compiles_its_environment(tutorial):
    assert "100% of the episodes; none fell back to Python" in (tutorial / "printed").read_text()
    first = farm.load(tutorial / "runs" / "first").to_pandas()
    assert first["is_success"].mean() > 0.8
    assert (tutorial / "runs" / "pick" / "report.html").exists()


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=pytest.mark.xdist_group(page.stem), id=page_id(page))
        for page in WITH_EXAMPLES
    ],
)
def test_page(page, after_tutorial, request, monkeypatch):
    if any(block.is_run and re.search(r"\bnode\d\b", block.text) for block in blocks(page)):
        request.getfixturevalue("ssh_hosts")
    # `farm key` and `--listen` write there.
    monkeypatch.setenv("XDG_CONFIG_HOME", str(after_tutorial.parent / "config"))
    print(follow(page, after_tutorial))
