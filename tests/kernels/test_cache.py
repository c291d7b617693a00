import os
import subprocess
import sys

import numpy as np
import pytest

from farm.kernels.codegen import cache
from farm.kernels.streams import normals, uniforms

TRACED = """
import sys
from pathlib import Path
import factor
from farm.kernels.codegen.kernel import Kernel

def scale(number):
    print("compiling", end=" ")
    return number * factor.FACTOR

print(Kernel(scale, [int], sources=[Path(factor.__file__)]).call(7))
assert "numba" not in sys.modules
"""

NUMBA = """
import sys
import numpy as np
import factor
from farm.kernels.compiled import compiled, normal, uniform

@compiled
def draw(seed):
    return uniform(seed, 3, 1), normal(seed, -2, 0), seed * factor.FACTOR

print(*draw(7), "cached" if draw.stats.cache_hits else "compiled")
assert not (draw.stats.cache_hits and "scipy.linalg" in sys.modules)
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "factor.py").write_text("FACTOR = 2")
    return tmp_path


def start(project, script):
    path = project / "source" / "main.py"
    if not path.exists():
        path.write_text(script)
    settings = {**os.environ, "FARM_CACHE": str(project / "cache"), "TMPDIR": str(project)}
    return subprocess.Popen([sys.executable, "-B", path], env=settings, stdout=subprocess.PIPE, text=True)


def finish(process):
    output = process.communicate()[0]
    assert process.returncode == 0
    return output.split()


def run(project, script=TRACED):
    return finish(start(project, script))


def test_concurrent_first_runs_leave_one_good_entry_and_nothing_beside_the_source(project):
    processes = [start(project, TRACED) for _ in range(3)]
    assert [finish(process)[-1] for process in processes] == ["14"] * 3
    assert run(project) == ["14"]
    assert len(list((project / "cache" / "kernels").iterdir())) == 1
    assert sorted(path.name for path in (project / "source").iterdir()) == ["factor.py", "main.py"]


def test_damage_and_edits_to_another_file_lead_to_fresh_code(project):
    assert run(project) == ["compiling", "14"]
    (entry,) = (project / "cache" / "kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:200])
    assert run(project) == ["compiling", "14"]
    assert run(project) == ["14"]
    (project / "source" / "factor.py").write_text("FACTOR = 3")
    assert run(project) == ["compiling", "21"]


def test_a_cache_folder_that_cannot_be_made_does_not_stop_it(project):
    (project / "cache").write_text("a file is in the way")
    assert run(project) == ["compiling", "14"]


def test_numba_code_shares_the_streams_and_the_cache(project):
    first = run(project, NUMBA)
    assert np.array(first[:3], float).tolist() == [uniforms(7, 3, 2)[1], normals(7, -2)[0], 14]
    assert first[3] == "compiled"
    assert run(project, NUMBA) == [*first[:3], "cached"]
    for entry in (project / "cache").rglob("*.nb[ic]"):
        entry.write_bytes(entry.read_bytes()[:100] + bytes(8))
    assert run(project, NUMBA) == first
    assert sorted(path.name for path in (project / "source").iterdir()) == ["factor.py", "main.py"]
    (project / "source" / "factor.py").write_text("FACTOR = 3")
    assert run(project, NUMBA)[2:] == ["21", "compiled"]


def test_the_key_follows_imports_out_of_the_folder_and_ignores_other_modules(tmp_path, monkeypatch):
    def digest(folder, far, other):
        root = tmp_path / folder
        (root / "farm" / "moved").mkdir(parents=True)
        (root / "farm" / "body.py").write_text("from farm.moved import (\n    near,\n)\n")
        (root / "farm" / "moved" / "near.py").write_text("def f():\n    from farm.far import FACTOR\n")
        (root / "farm" / "far.py").write_text(f"FACTOR = {far}")
        (root / "farm" / "other.py").write_text(f"FACTOR = {other}")
        monkeypatch.setattr(cache, "_IMPORT_ROOT", root)
        return cache.code_digest(root / "farm" / "body.py")

    assert digest("a", 1, 1) == digest("b", 1, 2) != digest("c", 2, 1)
