from importlib import metadata

import pytest

from farm.errors import BadInput, install_hint
from farm.inputs.references import resolve_reference
from tests.commands import ROOT


def test_a_clone_that_is_not_installed_names_itself_to_pip(monkeypatch):
    monkeypatch.setattr(metadata, "distributions", lambda **_: iter(()))
    assert f"{ROOT.resolve()}[video]" in install_hint("video")


def test_a_module_named_as_a_file_is_told_its_name():
    with pytest.raises(BadInput, match=r"without \.py: dungeon$"):
        resolve_reference("dungeon.py:Dungeon")
