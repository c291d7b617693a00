"""An SB3 zip, as far as it can be read without running any of it."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from farm.errors import BadInput
from farm.policies.artifact import ModelFile, NotAModel, remedy_for_pointer

DATA, WEIGHTS = "data", "policy.pth"
LIVE_POLICY = "live_policy.pth"
"""What a snapshot holds in place of the weights: the whole policy, pickled."""
MOST_BYTES = {DATA: 2**29, WEIGHTS: 2**33, LIVE_POLICY: 2**33}


def read_model_file(path: Path) -> ModelFile:
    with open_model(path, path) as archive:
        data = read_data(archive, path)
    off_policy = is_off_policy(data)
    return ModelFile(
        path,
        stem=path.stem if path.suffix.lower() == ".zip" else path.name,
        steps=whole_field(data, "num_timesteps") or 0,
        hides_normalization=off_policy,
        trained_behind_normalization=not off_policy and data.get("_last_original_obs") is not None,
    )


@contextlib.contextmanager
def open_model(file: Path | IO[bytes], shown: Path) -> Iterator[zipfile.ZipFile]:
    """Damage that is met while reading, in the caller's block too, becomes `BadInput`."""
    try:
        with zipfile.ZipFile(file) as archive:
            _check_members(archive, shown)
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeDecodeError) as error:
        raise BadInput(f"{shown} is not a whole zip file ({error}). {_remedy_for_damage(shown)}") from error
    except OSError as error:
        raise BadInput(f"Cannot read {shown}: {error.strerror or error}. Check the file.") from error


def read_data(archive: zipfile.ZipFile, shown: Path) -> dict[str, Any]:
    try:
        data = json.loads(archive.read(DATA))
    except (ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise BadInput(f"The description inside {shown} is damaged. Save or copy the model again.")
    return data


def is_off_policy(data: dict[str, Any]) -> bool:
    return "buffer_size" in data


def whole_field(data: dict[str, Any], key: str) -> int | None:
    value = data.get(key)
    return value if type(value) is int else None


def _check_members(archive: zipfile.ZipFile, shown: Path) -> None:
    names = archive.namelist()
    if DATA not in names or not {WEIGHTS, LIVE_POLICY} & set(names):
        raise NotAModel(f"{shown} is not a Stable-Baselines3 model. {_remedy_for_other_zip(names)}")
    for member in archive.infolist():
        if member.flag_bits & 1:
            raise BadInput(f"{shown} is protected by a password. Give the file that model.save() wrote.")
        if member.file_size > (limit := MOST_BYTES.get(member.filename, member.file_size)):
            raise BadInput(f"{member.filename} in {shown} is over the limit of {limit >> 20:,} MB.")


def _remedy_for_other_zip(names: list[str]) -> str:
    if "parameter_list" in names:
        return "It is from the TensorFlow Stable Baselines, whose models cannot be loaded."
    if any(name.endswith("/data.pkl") for name in names):
        return "It was written by torch.save. Save the whole model with model.save(), or use --loader."
    if any(name.endswith((".zip", f"/{WEIGHTS}")) for name in names):
        return "It holds a folder or another zip: unpack it, and give the zip that model.save() wrote."
    return "Give the zip that model.save() wrote."


def _remedy_for_damage(path: Path) -> str:
    return remedy_for_pointer(path) or (
        "Give the zip that model.save() wrote; if this is it, copy it again or wait until it is written."
    )
