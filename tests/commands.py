"""Runs the real `farm` command, as a user would."""

import csv
import io
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests import forks

ROOT = Path(__file__).parent.parent
DEMO_POLICY = ROOT / "farm" / "demo" / "ppo-Acrobot-v1.zip"


def command_line(*arguments):
    return [sys.executable, str(ROOT / "collector.py"), *map(str, arguments)]


def run_script(command, **options):
    """`subprocess.run` for a Python script, with its output as text. It is forked if it can be."""
    with (
        forks.start(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process,
        ThreadPoolExecutor() as readers,
    ):
        try:
            texts = list(readers.map(_read_text, (process.stdout, process.stderr)))
            return subprocess.CompletedProcess(command, process.wait(), *texts)
        finally:
            process.kill()


def _read_text(pipe):
    with io.TextIOWrapper(pipe) as text:
        return text.read()


def farm(*arguments, cwd, status=0, **options):
    """The finished process, which must have exited with `status`. Only a failed unit shows a traceback."""
    done = run_script(command_line(*arguments), cwd=cwd, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert status == 1 or "Traceback" not in done.stderr, done.stderr
    return done


def farm_json(*arguments, cwd, status=0):
    def no_constants(name):
        raise AssertionError(f"{name} is not JSON")

    return json.loads(farm(*arguments, "--json", cwd=cwd, status=status).stdout, parse_constant=no_constants)


def refusal(*arguments, cwd):
    """The one message of a command that is refused."""
    done = farm(*arguments, cwd=cwd, status=2)
    assert done.stdout == ""
    assert done.stderr.count("Error: ") >= 1
    return done.stderr[done.stderr.index("Error: ") :]


def export(run):
    """A run's CSV. It is written in this process, which saves starting one."""
    from farm.jobs.export import write_csv
    from farm.jobs.job import load_job
    from farm.store.folder import RunFolder

    text = io.StringIO()
    with RunFolder.open(Path(run)) as folder:
        write_csv(load_job(folder).export(folder), text)
    return text.getvalue()


def exported_rows(run):
    return list(csv.DictReader(io.StringIO(export(run))))


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return value
