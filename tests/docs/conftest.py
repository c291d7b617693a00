import contextlib
import fcntl
import os
import shlex
import shutil
from pathlib import Path

import pytest

from tests import forks
from tests.cluster.sshd import SSHD, Sshd
from tests.docs.manual import TUTORIAL, follow


@pytest.fixture(scope="session")
def tutorial(tmp_path_factory, worker_id):
    """The folder in which the tutorial was followed, once for all test processes. `printed` is the output.

    To save that time while writing a page, name a folder in FARM_TUTORIAL. It is made once and kept.
    """
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent
    folder = Path(os.environ.get("FARM_TUTORIAL", shared / "tutorial")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock, pytest.MonkeyPatch.context() as patch:
        patch.delenv(forks.FOLDER_VARIABLE, raising=False)
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "printed").exists():
            shutil.rmtree(folder / "runs", ignore_errors=True)
            (folder / "printed").write_text(follow(TUTORIAL, folder))
    return folder


@pytest.fixture
def after_tutorial(tutorial, tmp_path):
    """A new folder with all that a page may assume."""
    folder = tmp_path / "reader"
    shutil.copytree(tutorial / "checkpoints", folder / "checkpoints")
    for name in ("delivery.py", "model.zip"):
        shutil.copy(tutorial / name, folder)
    return folder


@pytest.fixture
def ssh_hosts(tmp_path, monkeypatch):
    """Makes `ssh node1`, or any other name, reach an sshd of the test's own on loopback."""
    if not SSHD:
        pytest.skip("sshd is not installed")
    passed = [f'"{name}={os.environ[name]}"' for name in ("FARM_CACHE", "PYTHONPATH") if name in os.environ]
    with contextlib.closing(Sshd(tmp_path / "sshd", f"SetEnv {' '.join(passed)}")) as server:
        ssh = tmp_path / "bin" / "ssh"
        ssh.parent.mkdir()
        ssh.write_text(
            f'#!/bin/sh\nexec {shlex.join([shutil.which("ssh"), "-F", str(server.config)])} "$@"\n'
        )
        ssh.chmod(0o755)
        monkeypatch.setenv("PATH", str(ssh.parent), prepend=os.pathsep)
        yield
