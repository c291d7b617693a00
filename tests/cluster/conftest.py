import contextlib
import os
import signal
import subprocess
import sys

import pytest

from farm.cluster import collector
from farm.cluster.keys import write_key
from farm.cluster.options import ClusterOptions
from tests import forks
from tests.cluster.sshd import SSHD, Sshd, free_ports
from tests.commands import ROOT


@pytest.fixture(scope="module", autouse=True)
def _without_forks():
    """These tests are about how processes start and end."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv(forks.FOLDER_VARIABLE, raising=False)
        yield


@pytest.fixture(scope="module")
def warm():
    """A collector with two local workers."""
    with collector.Collector(ClusterOptions.parse(workers=2)) as started:
        yield started


@pytest.fixture
def start_farm():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(collector.Collector(ClusterOptions.parse(**options)))


@pytest.fixture
def quick_beats(monkeypatch):
    monkeypatch.setattr(collector, "BEAT_SECONDS", 0.2)


@pytest.fixture
def key_file(tmp_path):
    write_key(tmp_path / "farm.key")
    return tmp_path / "farm.key"


@pytest.fixture
def gpus(tmp_path, monkeypatch):
    """Gives a PATH whose nvidia-smi lists that many GPUs."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def path(count):
        tool = tmp_path / f"{count} gpus" / "nvidia-smi"
        tool.parent.mkdir(exist_ok=True)
        lines = [f"echo 'GPU {number}: Model X (UUID: GPU-{number})'" for number in range(count)]
        tool.write_text("\n".join(["#!/bin/sh", *lines, ""]))
        tool.chmod(0o755)
        return f"{tool.parent}:{os.environ['PATH']}"

    return path


@pytest.fixture
def port():
    return free_ports()


@pytest.fixture
def listening(start_farm, key_file, port):
    return lambda workers=0, **options: start_farm(
        workers=workers, listen=f"127.0.0.1:{port}", key_file=key_file, **options
    )


@pytest.fixture
def join(boot_worker, key_file, port):
    def start(*flags, at="127.0.0.1", key=key_file, **options):
        return boot_worker(f"{at}:{port}", "--key-file", key, "--workers", 1, *flags, **options)

    return start


@pytest.fixture(scope="session")
def sshd(tmp_path_factory):
    if not SSHD:
        pytest.skip("sshd is not installed")
    with contextlib.closing(Sshd(tmp_path_factory.mktemp("sshd"))) as server:
        yield server


@pytest.fixture
def boot_worker(tmp_path):
    """Starts boot_worker.py. Its `said()` is what it has printed."""
    started = []

    def start(*arguments, python=sys.executable, checkout=ROOT):
        log = tmp_path / f"worker{len(started)}.log"
        with log.open("w") as output:
            command = [python, checkout / "boot_worker.py", *map(str, arguments)]
            started.append(subprocess.Popen(command, stdout=output, stderr=output, cwd=tmp_path))
        started[-1].said = log.read_text
        return started[-1]

    yield start
    for process in started:
        process.terminate()
        process.send_signal(signal.SIGCONT)
        process.wait()
