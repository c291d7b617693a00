"""The manual builds as a site. Sphinx warns of a broken link or a page in no contents, which fails here."""

import pytest

import farm
from farm.cli.main import COMMANDS
from tests.docs.manual import DOCS, run


def test_the_site_builds_with_a_reference_made_from_the_code(tmp_path):
    pytest.importorskip("sphinx")
    status, output = run(["sphinx-build", "-q", "-W", DOCS, "site"], tmp_path)
    assert status == 0, output
    commands, names = (
        (tmp_path / f"site/reference/{page}.html").read_text() for page in ("commands", "python")
    )
    assert [name for name in COMMANDS if f'id="farm-{name}"' not in commands] == []
    assert [name for name in farm.__all__ if f'id="farm.{name}"' not in names] == []
