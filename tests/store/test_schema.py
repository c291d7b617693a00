"""The stored format is frozen. A change to it needs a new format number and a migration."""

import difflib
import subprocess
import sys

import msgspec

from farm.store.folder import FORMAT
from tests.commands import ROOT
from tests.store.schema import Schema

REMEDY = f"""
What a run folder stores has changed, and users have runs of format {FORMAT}.
If a field, a type or a default has changed or gone: raise FORMAT in farm/store/folder.py, convert the older
runs as farm/store/format1.py does, and run scripts/store_runs.py.
If only a kind of job, a format, a runtime or a back end is new, no run is affected. Record it with
    python -m tests.store.schema > tests/stored/format-{FORMAT}/schema.txt
"""


def test_the_stored_format_is_unchanged():
    frozen = (ROOT / "tests" / "stored" / f"format-{FORMAT}" / "schema.txt").read_text()
    # In a new process, since other tests register jobs and back ends of their own.
    command = [sys.executable, "-m", "tests.store.schema"]
    now = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout
    changes = list(difflib.unified_diff(frozen.splitlines(), now.splitlines(), lineterm="", n=0))
    assert not changes, "\n".join([REMEDY, *changes])


def test_a_change_at_any_depth_shows_and_a_class_name_does_not():
    def lines(class_name, *fields):
        inner = msgspec.defstruct(class_name, fields)
        schema = Schema()
        schema.add("job", msgspec.defstruct("Job", [("parts", dict[str, list[inner | None]])]))
        return schema.lines

    before = lines("Part", ("size", int, 1))
    assert lines("Renamed", ("size", int, 1)) == before
    assert lines("Part", ("length", int, 1)) != before
    assert lines("Part", ("size", float, 1)) != before
    assert lines("Part", ("size", int, 2)) != before
    assert lines("Part", ("size", int, 1), ("added", str, "")) != before
