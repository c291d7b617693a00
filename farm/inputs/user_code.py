"""Which imported modules are the user's own, and so must travel to other hosts."""

import hashlib
import importlib.machinery
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from farm.errors import BadInput
from farm.files import expand_home
from farm.inputs.references import import_module
from farm.work import FileRef

MOST_SHIPPED_FILES = 20_000
_LATE_IMPORT = re.compile(rb"^[ \t]+(?:import|from)[ \t]+(\w+)", re.MULTILINE)


def own_code(modules: Iterable[str]) -> dict[str, FileRef]:
    """The source of those imported top-level modules that no installed distribution holds."""
    files: dict[str, FileRef] = {}
    for name in sorted(set(modules) - {"farm", "__main__", "__mp_main__"}):
        for place in _places(name):
            sources = _own_files_of_namespace(name, place) if _is_namespace(place) else _sources(place)
            files |= {path.relative_to(place.parent).as_posix(): FileRef.of(path) for path in sources}
    return files


def import_own_code(modules: Iterable[str]) -> dict[str, FileRef]:
    """Imports these, and gives the user's code among them and all that they import."""
    for name in modules:
        import_module(name)
    return imported_code()


def imported_code() -> dict[str, FileRef]:
    """All the user's code that this process has imported, or that may be imported by that."""
    code = own_code(imported_modules())
    return code | late_imports(code)


def late_imports(code: Mapping[str, FileRef]) -> dict[str, FileRef]:
    """The user's other modules that this code imports inside functions, perhaps only on a rare path."""
    found: dict[str, FileRef] = {}
    seen = {path.partition("/")[0].removesuffix(".py") for path in code} | {"farm", "__main__"}
    unread = list(code.values())
    while unread:
        names = {name.decode() for name in _LATE_IMPORT.findall(Path(unread.pop().path).read_bytes())}
        for name in sorted(names - seen - sys.stdlib_module_names):
            seen.add(name)
            spec = importlib.machinery.PathFinder.find_spec(name)
            if spec and spec.origin and not is_installed(origin := Path(spec.origin).absolute()):
                place = origin.parent if spec.submodule_search_locations else origin
                files = {
                    path.relative_to(place.parent).as_posix(): FileRef.of(path) for path in _sources(place)
                }
                found |= files
                unread += files.values()
    return found


def imported_modules() -> set[str]:
    return {name.partition(".")[0] for name in list(sys.modules)}


def shipped_files(paths: Iterable[str | os.PathLike[str]]) -> dict[str, FileRef]:
    """What `--ship` names. A path under the working folder keeps its place there; another gets its name."""
    files: dict[str, FileRef] = {}
    for given in paths:
        path = Path(os.path.normpath(expand_home(given).absolute()))
        if not path.exists():
            raise BadInput(f"--ship: there is nothing at {given}. Check the path.")
        root = Path.cwd() if path.is_relative_to(Path.cwd()) else path.parent
        for file in _walk(path):
            if len(files) == MOST_SHIPPED_FILES:
                raise BadInput(
                    f"--ship {given} holds over {MOST_SHIPPED_FILES:,} files. Name a smaller folder."
                )
            try:
                files[file.relative_to(root).as_posix()] = FileRef.of(file)
            except OSError as error:
                raise BadInput(f"--ship: cannot read {file}: {error.strerror}. Name other paths.") from error
    return files


def _places(name: str) -> list[Path]:
    attributes = getattr(sys.modules.get(name), "__dict__", {})
    places = list(attributes.get("__path__") or []) or [attributes.get("__file__")]
    paths = [Path(place).absolute() for place in places if isinstance(place, str)]
    return [path for path in paths if path.stem == name and path.exists() and not is_installed(path)]


def is_installed(path: Path) -> bool:
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    in_library = any(path.is_relative_to(folder) for folder in libraries)
    return in_library or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _is_namespace(place: Path) -> bool:
    return place.is_dir() and not (place / "__init__.py").exists()


def _sources(place: Path) -> list[Path]:
    """A package goes whole, since it may import its parts late."""
    return [path for path in _walk(place) if path.suffix == ".py"]


def _own_files_of_namespace(name: str, place: Path) -> list[Path]:
    """A bare folder may hold anything, so only what was imported from it goes."""
    inside = [module for key, module in list(sys.modules.items()) if key.startswith(f"{name}.")]
    files = [Path(file) for module in inside if (file := getattr(module, "__file__", None))]
    return sorted(file for file in files if file.is_relative_to(place))


def _walk(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__pycache__")))
        yield from (file for name in sorted(names) if (file := Path(folder, name)).is_file())


def pickled(value: Any, what: str) -> bytes:
    import cloudpickle  # Here, to keep it out of every command's start.

    try:
        return cloudpickle.dumps(value)
    except Exception as error:
        raise BadInput(
            f"{what} cannot be pickled ({type(error).__name__}: {error}). Give a function that makes it from "
            "nothing, so that each worker builds its own."
        ) from error


def save_pickled(value: Any, folder: Path, what: str) -> FileRef:
    data = pickled(value, what)
    path = folder / f"{hashlib.sha256(data).hexdigest()}.pickle"
    path.write_bytes(data)
    return FileRef.of(path)
