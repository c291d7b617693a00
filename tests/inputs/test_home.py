"""A name such as `~$notes`, which Office gives its lock files, is no user's home."""

import pytest

import farm
from farm.files import cache_folder, expand_home
from tests.commands import ROOT


def test_only_a_real_home_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert expand_home("~/runs") == tmp_path / "runs"
    assert str(expand_home("~$notes/runs")) == "~$notes/runs"


def test_such_a_name_serves_as_any_other(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = pool.evaluate("random", "CartPole-v1", episodes=100, out="~$run")
    assert farm.load("~$run").mean == farm.load(tmp_path / "~$run").mean == result.mean
    with pytest.raises(farm.BadInput, match=r"no file at ~\$key"):
        farm.Farm(key_file="~$key")
    monkeypatch.setenv("FARM_CACHE", "~$cache")
    assert cache_folder("kernels") == tmp_path / "~$cache" / "kernels"


def test_no_code_calls_the_method_that_raises():
    sources = [*ROOT.glob("farm/**/*.py"), *ROOT.glob("scripts/*.py")]
    assert [path for path in sources if ".expanduser()" in path.read_text()] == []
