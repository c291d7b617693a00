"""What pip installs from the checkout works without it."""

import json
import os
import shutil
import subprocess
import sys
import tomllib

import pytest

import farm
from tests.commands import ROOT


def test_an_installed_copy_compiles_an_environment_and_reports(tmp_path):
    pytest.importorskip("hatchling")
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        *offline,
        "--target",
        tmp_path / "installed",
        ROOT,
    ]
    subprocess.run(install, check=True)
    shutil.copy(ROOT / "examples" / "delivery.py", tmp_path)

    def run(*command):
        variables = os.environ | {"PYTHONPATH": str(tmp_path / "installed")}
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)

    command = tmp_path / "installed" / "bin" / "farm"
    assert run(sys.executable, "-c", "import farm; print(farm.__file__)").startswith(str(tmp_path))
    assert (tmp_path / f"installed/episode_farm-{farm.__version__}.dist-info").is_dir()
    assert farm.__version__ in run(command, "--version")
    flags = ["--env", "delivery:Delivery", "--engine", "compiled", "--out", "run", "--json"]
    assert json.loads(run(command, "eval", "random", *flags))["compiled"].startswith("100%")
    run(command, "report", "run")
    assert (tmp_path / "run" / "report.html").exists()
    assert (tmp_path / "installed/farm/demo/ppo-Acrobot-v1.zip").exists()


def test_the_manual_lists_every_extra():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    page = (ROOT / "docs" / "install.md").read_text()
    assert [name for name in extras if f"`{name}`" not in page] == []
