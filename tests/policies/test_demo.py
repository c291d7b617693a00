"""The bundled policy, by its name."""

import json
import shutil

import pytest

from farm.cli.values import POLICY
from farm.policies.checkpoints import find_policies
from tests.commands import DEMO_POLICY, export, farm


@pytest.mark.parametrize("own", ["demo", "demo.zip", "demo/model.zip"])
def test_a_file_or_folder_of_that_name_comes_first(own, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [bundled] = find_policies(["demo"])
    assert (bundled.name, bundled.path) == ("demo", DEMO_POLICY.resolve())
    assert POLICY.rebased("demo", tmp_path) == "demo"

    (tmp_path / own).parent.mkdir(exist_ok=True)
    shutil.copy(DEMO_POLICY, tmp_path / own)
    assert [found.path for found in find_policies(["demo"])] == [tmp_path / own]
    assert POLICY.rebased("demo", tmp_path) == str(tmp_path / "demo")


def test_a_run_resumes_when_the_install_that_began_it_is_gone(evaluate, tmp_path):
    whole = evaluate(DEMO_POLICY, env="Acrobot-v1", episodes=20)
    part = evaluate("demo", env="Acrobot-v1", episodes=10)
    manifest = part.folder / "run.json"
    elsewhere = "/gone/site-packages/farm/demo/ppo-Acrobot-v1.zip"
    manifest.write_text(manifest.read_text().replace(str(DEMO_POLICY.resolve()), elsewhere))
    assert json.loads(manifest.read_text())["job"]["specs"][0]["policy"]["source"]["path"] == elsewhere

    farm("resume", part.folder, "--episodes", 20, "--workers", 1, cwd=tmp_path)
    assert export(part.folder) == export(whole.folder).replace("ppo-Acrobot-v1", "demo")
