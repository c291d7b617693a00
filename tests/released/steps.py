"""What a user does with a stored run. The release gave the expected answers to these same steps.

Only commands, `farm.load` and the documented files of format 1 are used, so internals are free to move.
"""

import contextlib
import gc
import hashlib
import io
import json
import os
import shutil
import signal
import sqlite3
import sys
from pathlib import Path
from unittest import mock

import msgspec

import farm
from farm.cli.main import main

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
SIMULATORS = {"lander": "LunarLander-v3", "hopper": "Hopper-v5"}
_ADDED = {"moderate": None, "analyze": None, "compare": None, "evolve": 1, "selfplay": 1, "best-response": 1}


def stored_runs():
    manifests = [*HERE.glob("runs/*/run.json"), *ROOT.glob("tests/stored/format-1/*/run.json")]
    return {manifest.parent.name: manifest.parent for manifest in sorted(manifests)}


def command(*arguments):
    """The exit status and the output of a command. It runs in this process, which saves its imports."""
    output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    with contextlib.ExitStack() as undo:
        for number in (signal.SIGINT, signal.SIGTERM):
            undo.callback(signal.signal, number, signal.getsignal(number))
        undo.callback(gc.unfreeze)
        undo.enter_context(contextlib.chdir("."))
        undo.enter_context(mock.patch.dict(os.environ))
        undo.enter_context(mock.patch.object(sys, "path", list(sys.path)))
        undo.enter_context(contextlib.redirect_stdout(output))
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            status = end.code
    output.flush()
    return status, output.buffer.getvalue().decode()


def answer(*arguments):
    status, text = command(*arguments)
    assert status == 0, f"farm {arguments} exited with {status}: {text}"
    return json.loads(text) if "--json" in arguments else text


def unpack(project):
    """Lays out every run and its inputs in `project`, as if they had been made there."""
    shutil.copytree(HERE / "project", project, dirs_exist_ok=True)
    shutil.copy(ROOT / "farm" / "demo" / "ppo-Acrobot-v1.zip", project / "model.zip")
    for name, stored in stored_runs().items():
        manifest = shutil.copytree(stored, project / name) / "run.json"
        text = manifest.read_text()
        manifest.write_text(text.replace(json.loads(text)["folder"], str(project)))


def opened(run):
    return {
        "export": answer("export", run).splitlines(keepends=True),
        "load": json.loads(json.dumps(farm.load(run).to_json())),
        "status": answer("status", run, "--json"),
    }


def replayed(run):
    """One episode of each policy."""
    if _kind(run) not in ("eval", "compare"):
        return []
    names = [each["policy"] for each in farm.load(run).to_json()["results"]]
    return [answer("replay", run, 5, "--policy", name, "--json") for name in names]


def resumed(run):
    """Loses rows as a crash would, then finishes the run and tops it up."""
    _lose_rows(run, kept=3 if _kind(run) == "moderate" else 8)
    added = _ADDED.get(_kind(run), 8)
    result = answer("resume", run, *(["--add", added] if added else []), "--workers", 1, "--json")
    return {"result": result, "export": answer("export", run).splitlines(keepends=True)}


def simulator_digest(env_id):
    """Of stock Gymnasium's steps, whose last bits depend on the machine's build of the simulator."""
    import gymnasium

    digest = hashlib.sha256()
    with gymnasium.make(env_id) as env:
        env.action_space.seed(0)
        for seed in range(5):
            env.reset(seed=seed)
            for _ in range(60):
                observation, reward, *_ = env.step(env.action_space.sample())
                digest.update(observation.tobytes() + float(reward).hex().encode())
    return digest.hexdigest()


def _kind(run):
    return json.loads((run / "run.json").read_text())["kind"]


def _lose_rows(run, kept):
    with contextlib.closing(sqlite3.connect(run / "results.sqlite")) as database, database:
        database.execute("DELETE FROM batches WHERE task LIKE 'expression/1%' OR task LIKE '%scored-after%'")
        episodes = "(task LIKE 'policy/%' OR task = 'threads')"
        database.execute(f"DELETE FROM batches WHERE {episodes} AND start >= ?", [kept])
        query = f"SELECT rowid, start, columns FROM batches WHERE {episodes} AND stop > ?"
        for rowid, start, columns in database.execute(query, [kept]).fetchall():
            first = _first_rows(columns, kept - start)
            database.execute("UPDATE batches SET stop = ?, columns = ? WHERE rowid = ?", [kept, first, rowid])


def _first_rows(encoded, count):
    columns = msgspec.msgpack.decode(encoded)
    for array in columns.get("arrays", {}).values():
        array["data"] = array["data"][: len(array["data"]) // array["shape"][0] * count]
        array["shape"][0] = count
    for values in columns.get("lists", {}).values():
        del values[count:]
    return msgspec.msgpack.encode(columns)
