"""What the collector knows of each environment, found out in the helper process and remembered."""

import contextlib
import hashlib
import importlib.util
from pathlib import Path

import msgspec

from farm.envs.spec import DEFAULT_MAX_STEPS, EnvInfo, EnvSpec, EnvTrial
from farm.errors import BadInput
from farm.files import cache_folder, write_whole
from farm.helper import Helper

_TRIAL_SECONDS = 30.0


class Surveyed(msgspec.Struct, frozen=True):
    facts: EnvInfo
    trial: EnvTrial
    stamps: dict[str, int] = {}
    """When the code that it ran was last changed."""


class Survey:
    """Stock environments are remembered on disk. The user's own may read anything, so only in memory."""

    def __init__(self, helper: Helper) -> None:
        self._helper = helper
        self._known: dict[str, Surveyed] = {}

    def of(self, spec: EnvSpec, max_steps: int | None = None, timeout: float | None = None) -> Surveyed:
        described = [msgspec.structs.replace(spec, factory=None), spec.factory and spec.factory.sha256]
        key = hashlib.sha256(msgspec.json.encode([described, max_steps, _stamps(["farm"], [])])).hexdigest()
        path = cache_folder("environments") / f"{key}.json"
        known = self._known.get(key) or _load(path)
        if known is None or known.stamps != _stamps_of(known.facts):
            known = self._examine(spec, max_steps, timeout)
            if known.facts.stock and known.trial.checked:
                with contextlib.suppress(OSError):
                    write_whole(path, msgspec.json.encode(known))
        self._known[key] = known
        return known

    def _examine(self, spec: EnvSpec, max_steps: int | None, timeout: float | None) -> Surveyed:
        facts: EnvInfo = self._helper.call("farm.envs.inspection:inspect_env", spec)
        patience = min(_TRIAL_SECONDS, 5 + 3 * timeout) if timeout else _TRIAL_SECONDS
        try:
            trial = self._helper.call(
                "farm.envs.determinism:try_env", spec, max_steps or DEFAULT_MAX_STEPS, timeout=patience
            )
        except (BadInput, RuntimeError):
            # Random actions may break an environment that the policy's would not. The run will tell.
            trial = EnvTrial()
        return Surveyed(facts, trial, _stamps_of(facts))


def _load(path: Path) -> Surveyed | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=Surveyed)
    return None


def _stamps_of(facts: EnvInfo) -> dict[str, int]:
    return _stamps(facts.modules, [file.path for file in facts.code.values()])


def _stamps(modules: list[str], files: list[str]) -> dict[str, int]:
    found = [importlib.util.find_spec(module) for module in modules]
    paths = [*files, *(spec.origin for spec in found if spec and spec.origin)]
    return {path: Path(path).stat().st_mtime_ns for path in paths if Path(path).exists()}
