"""Whatever happens to results.sqlite, a reader gets the right rows or a refusal, and a writer repairs it."""

import contextlib
import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pytest

from farm.errors import BadInput, RunStopped
from farm.store import damage
from farm.store.folder import FORMAT, RunFolder, require_vacant
from farm.work import Rows
from tests.released import steps
from tests.store.test_folder import create

UNITS = 3000
SPANS = [(start, start + 30) for start in range(0, 1800, 30)] + [(1800, 2400), (2400, UNITS)]
NOTES = {"population": b"p" * 5000, "generation/1": b"g" * 50}


def fill(run):
    """As a job would, on a first run or a resume."""
    for start, stop in SPANS:
        units = np.arange(start, stop)
        failures = {int(unit): f"reason {unit % 3}" for unit in units if unit % 13 == 0}
        run.results.add("t", Rows(start, stop, {"x": units + 0.5}, failures, "fast"), "host")
    if run.results.note("population") is None:
        for key, value in NOTES.items():
            run.results.set_note(key, value)
    run.results.commit()


def contents(path):
    with RunFolder.open(path) as run:
        results = run.results
        table = results.read("t", 0, UNITS)
        summaries = results.failure_counts(), results.units_by_host(), results.units_by_way()
        return table.array("x").tolist(), table.failures, summaries, [results.note(key) for key in NOTES]


@pytest.fixture
def sound(tmp_path):
    with create(tmp_path / "run") as run:
        fill(run)
    return run.path


def flip_bit_in(path, marker):
    data = bytearray((path / "results.sqlite").read_bytes())
    data[data.index(marker)] ^= 1
    (path / "results.sqlite").write_bytes(data)


def damaged(data, rng):
    data = bytearray(data)
    kind = rng.choice(["bit", "header bit", "sector", "page", "truncated"])
    page = rng.randrange(len(data) // 4096) * 4096
    if kind == "bit":
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    elif kind == "header bit":
        data[page + rng.randrange(120)] ^= 1 << rng.randrange(8)
    elif kind == "sector":
        start = page + 512 * rng.randrange(8)
        data[start : start + 512] = bytes(512)
    elif kind == "page":
        data[page : page + 4096] = rng.randbytes(4096)
    else:
        del data[rng.randrange(len(data)) :]
    return data


def test_random_damage_is_refused_and_repaired_or_harmless(sound):
    """FARM_FUZZ sets the number of cases."""
    expected, whole = contents(sound), (sound / "results.sqlite").read_bytes()
    kept = []
    for seed in range(int(os.environ.get("FARM_FUZZ", 30))):
        (sound / "results.sqlite").write_bytes(damaged(whole, random.Random(seed)))
        try:
            assert contents(sound) == expected, seed
            refused = False
        except BadInput as error:
            assert "farm resume" in str(error), seed
            refused = True
        with RunFolder.open(sound, write=True) as run:
            assert bool(run.repaired) == refused, seed
            kept += [run.results.count("t", 0, UNITS)] * refused
            fill(run)
        assert contents(sound) == expected, seed
        (sound / "damaged-1.sqlite").unlink(missing_ok=True)
    assert len(kept) > 15
    assert np.median(kept) > UNITS / 2


def test_a_flipped_bit_is_named_and_costs_one_batch(sound):
    flip_bit_in(sound, np.float64(100.5).tobytes())
    before = (sound / "results.sqlite").read_bytes()
    with pytest.raises(BadInput, match="rows from 90 up to 120 of 't'"):
        RunFolder.open(sound)
    with RunFolder.open(sound, write=True) as run:
        assert run.results.missing("t", 0, UNITS) == [(90, 120)]
        assert run.results.note("population") == NOTES["population"]
    assert (sound / "damaged-1.sqlite").read_bytes() == before


def test_a_reader_of_a_live_run_checks_what_it_reads(sound):
    with RunFolder.open(sound, write=True):
        flip_bit_in(sound, np.float64(100.5).tobytes())
        with pytest.raises(BadInput, match="rows from 90 up to 120 of 't'"):
            contents(sound)


def test_the_rows_behind_a_bad_page_are_kept(sound):
    data = bytearray((sound / "results.sqlite").read_bytes())
    page = data.index(np.float64(700.5).tobytes()) // 4096 * 4096
    data[page : page + 4096] = bytes(4096)
    (sound / "results.sqlite").write_bytes(data)
    with RunFolder.open(sound, write=True) as run:
        ((start, stop),) = run.results.missing("t", 0, UNITS)
    assert start <= 700 < stop <= start + 4096 // 8


def test_a_truncated_file_keeps_its_first_rows(sound):
    os.truncate(sound / "results.sqlite", (sound / "results.sqlite").stat().st_size - 4 * 4096)
    with RunFolder.open(sound, write=True) as run:
        assert run.results.count("t", 0, UNITS) >= 1800


def test_a_note_and_the_task_of_its_name_start_again_together(tmp_path):
    with create(tmp_path) as run:
        for task in ("first", "second"):
            for leg in range(3):
                run.results.add(task, Rows(leg, leg + 1, {"curves": [f"{task} curve {leg}"]}), "host")
            run.results.set_note(task, b"weights")
        run.results.commit()
    flip_bit_in(tmp_path, b"first curve 1")
    with RunFolder.open(tmp_path, write=True) as run:
        assert (run.results.count("first", 0, 3), run.results.note("first")) == (0, None)
        assert (run.results.count("second", 0, 3), run.results.note("second")) == (3, b"weights")


@pytest.mark.parametrize(("name", "marker"), [("array", b"return"), ("evolve", b"genomes")])
def test_a_resume_gives_the_undamaged_export(name, marker, tmp_path, capsys):
    steps.unpack(tmp_path)
    run = tmp_path / name
    expected = steps.answer("export", run)
    RunFolder.open(run, write=True).close()
    flip_bit_in(run, marker)
    for reader in (["export"], ["status"], ["report"]):
        assert steps.command(*reader, run) == (2, "")
        assert "it is damaged (the " in capsys.readouterr().err
    steps.answer("resume", run, "--workers", 1)
    assert "was damaged" in capsys.readouterr().err
    assert steps.answer("export", run) == expected


def test_a_reader_leaves_a_cut_commit_for_the_writer_to_roll_back(sound):
    expected = contents(sound)
    crash = (
        "import os, sqlite3; database = sqlite3.connect('results.sqlite');"
        "database.execute('PRAGMA cache_size = 1'); database.execute('DELETE FROM batches'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", crash], cwd=sound, check=True)
    before = {path.name: path.read_bytes() for path in sound.iterdir()}
    assert "results.sqlite-journal" in before
    assert contents(sound) == expected
    assert {path.name: path.read_bytes() for path in sound.iterdir()} == before
    with RunFolder.open(sound, write=True) as run:
        assert not run.repaired
    assert contents(sound) == expected


def test_a_reader_cannot_write(sound):
    with RunFolder.open(sound) as run, pytest.raises(RunStopped, match="readonly"):
        run.results.discard("t")
        run.results.commit()


def test_a_renamed_run_is_not_blamed_on_the_disk(sound):
    with RunFolder.open(sound, write=True) as run:
        renamed = sound.rename(sound.with_name("renamed"))
        run.results.set_note("more", b"")
        for save in (run.results.commit, run.save_manifest):
            with pytest.raises(RunStopped, match="was moved or deleted"):
                save()
    assert not sound.exists()
    assert contents(renamed)[0][-1] == UNITS - 0.5


def test_every_long_path_works_or_is_refused_before_anything_is_made(tmp_path):
    outcomes = set()
    for length in range(479, 485):
        top = tmp_path / str(length)
        path = top / ("a" * 200) / ("b" * (length - len(str(top)) - 404)) / ("c" * 201)
        try:
            require_vacant(path)
        except BadInput as error:
            assert "Use a shorter one" in str(error) and not top.exists()
            outcomes.add("refused")
            continue
        with create(path) as run:
            fill(run)
        flip_bit_in(path, b"reason")
        RunFolder.open(path, write=True).close()
        outcomes.add("works")
    assert outcomes == {"works", "refused"}


@pytest.fixture
def format_1(tmp_path):
    """With a failure, which no stored run has."""
    run = shutil.copytree(steps.stored_runs()["eval"], tmp_path / "run")
    with contextlib.closing(sqlite3.connect(run / "results.sqlite")) as database, database:
        database.execute("INSERT INTO failures VALUES ('policy/1', 3, 'It broke.')")
    return run


def test_format_1_migrates_whole(format_1):
    (format_1 / "results.sqlite").chmod(0o660)
    before = steps.opened(format_1)
    with RunFolder.open(format_1, write=True) as run:
        assert run.results.database.path.stat().st_mode & 0o777 == 0o660
        assert not run.repaired
        assert not run.results.database.is_format_1
        assert run.results.failures("policy/1", 0, 20) == {3: "It broke."}
    assert json.loads((format_1 / "run.json").read_text())["format"] == FORMAT
    assert steps.opened(format_1) == before
    assert {path.name for path in format_1.iterdir()} == {"run.json", "results.sqlite", "lock"}


@pytest.mark.parametrize(("owner", "step"), [(damage, "insert"), (RunFolder, "save_manifest")])
def test_a_migration_that_is_cut_short_loses_nothing(owner, step, format_1, monkeypatch):
    def crash(*_):
        raise KeyboardInterrupt

    before = steps.opened(format_1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, step, crash)
        RunFolder.open(format_1, write=True)
    assert steps.opened(format_1) == before
    RunFolder.open(format_1, write=True).close()
    assert steps.opened(format_1) == before


def test_format_1_is_refused_where_its_form_is_damaged(format_1):
    flip_bit_in(format_1, b"dtype")
    with pytest.raises(BadInput, match="rows from 0 up to"):
        RunFolder.open(format_1)
    with RunFolder.open(format_1, write=True) as run:
        assert 0 < sum(run.results.units_by_host().values()) < 40
