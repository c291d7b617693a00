import json

import pytest

from farm.errors import BadInput
from farm.store.folder import FORMAT, Manifest, RunFolder
from farm.work import FileRef


def create(path, keep=()):
    return RunFolder.create(
        path, Manifest(kind="eval", created="", command=[], folder="", versions={}, job={}), keep
    )


def test_one_writer_at_a_time(tmp_path):
    with create(tmp_path / "run ?#é"), RunFolder.open(tmp_path / "run ?#é") as reader:
        assert reader.is_live()
        with pytest.raises(BadInput, match="in use"):
            RunFolder.open(reader.path, write=True)
    assert not reader.is_live()
    RunFolder.open(reader.path, write=True).close()


def test_a_run_is_never_overwritten(tmp_path):
    create(tmp_path).close()
    with pytest.raises(BadInput, match="already holds a run"):
        create(tmp_path)


def test_a_stranger_s_file_of_the_same_name_is_kept(tmp_path):
    (tmp_path / "results.sqlite").write_text("mine")
    with pytest.raises(BadInput, match=r"already holds results\.sqlite"):
        create(tmp_path)
    assert (tmp_path / "results.sqlite").read_text() == "mine"


def test_a_start_that_was_cut_short_leaves_the_folder_free(tmp_path):
    create(tmp_path).close()
    (tmp_path / "run.json").unlink()
    with create(tmp_path) as run:
        assert run.manifest.kind == "eval"


def test_default_folders_differ(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with create(None) as first, create(None) as second:
        assert first.path != second.path
        assert first.path.parent.name == "runs"


def test_kept_files_move_with_the_folder(tmp_path):
    (tmp_path / "model").write_text("weights")
    create(tmp_path / "a", [file := FileRef.of(tmp_path / "model")]).close()
    (tmp_path / "model").unlink()
    with RunFolder.open((tmp_path / "a").rename(tmp_path / "b")) as run:
        assert run.locate(file).path == str(tmp_path / "b" / "files" / file.sha256)


def test_a_newer_format_is_refused(tmp_path):
    create(tmp_path).close()
    (tmp_path / "run.json").write_text(json.dumps({"format": FORMAT + 1, "something": "else"}))
    with pytest.raises(BadInput, match=r"newer farm.*Upgrade"):
        RunFolder.open(tmp_path)
