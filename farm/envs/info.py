"""What the collector knows of each environment, found out in the helper process and remembered."""

import contextlib
import importlib.util
from pathlib import Path

import msgspec

from farm.cache import Cache, source_digest
from farm.envs.spec import DEFAULT_MAX_STEPS, EnvInfo, EnvSpec
from farm.errors import BadInput
from farm.helper import Helper

_CHECK_SECONDS = 30.0
_MOST_INSTANCES = 12
"""That the check makes, while it looks for the cause of a flaw."""
_INSPECTION = "farm.envs.inspection"
_ON_DISK = Cache("environments")

_Entry = tuple[EnvInfo, dict[str, int]]
"""With the times at which the code that it ran was last changed."""


class EnvInfoCache:
    """Stock environments are remembered on disk. The user's own may read anything, so only in memory."""

    def __init__(self, helper: Helper) -> None:
        self._helper = helper
        self._known: dict[bytes, _Entry] = {}

    def get(
        self, spec: EnvSpec, max_steps: int | None = None, timeout: float | None = None, check: bool = True
    ) -> EnvInfo:
        """Without `check`, the user's own environment plays no episodes."""
        described = [msgspec.structs.replace(spec, factory=None), spec.factory and spec.factory.sha256]
        key = msgspec.json.encode([described, max_steps, check, source_digest()])
        entry = self._known.get(key) or _ON_DISK.get(key, _Entry)
        if entry is None or entry[1] != _change_times(entry[0]):
            info = self._examine(spec, max_steps, timeout, check)
            entry = info, _change_times(info)
            if info.stock and info.checked:
                _ON_DISK.put(key, entry)
        self._known[key] = entry
        return entry[0]

    def _examine(self, spec: EnvSpec, max_steps: int | None, timeout: float | None, check: bool) -> EnvInfo:
        info: EnvInfo = self._helper.call(f"{_INSPECTION}:inspect_env", spec, True)
        # For a stock one the check decides how it is played, which no flag may change.
        if not (check or info.stock or info.stock_match):
            self._helper.call(f"{_INSPECTION}:drop_instance")
            return info
        patience = min(_CHECK_SECONDS, 5 + 3 * timeout) if timeout else _CHECK_SECONDS
        patience += _MOST_INSTANCES * max(0.0, info.build_seconds - 1)
        limit = max_steps or DEFAULT_MAX_STEPS
        # Random actions may break an environment that the policy's would not. The run will tell.
        with contextlib.suppress(BadInput, RuntimeError):
            info = self._helper.call(f"{_INSPECTION}:check_env", spec, info, limit, timeout=patience)
        return info


def _change_times(info: EnvInfo) -> dict[str, int]:
    found = [importlib.util.find_spec(module) for module in info.modules]
    paths = [file.path for file in (*info.code.values(), *info.data.values())]
    paths += [spec.origin for spec in found if spec and spec.origin]
    return {path: Path(path).stat().st_mtime_ns for path in paths if Path(path).exists()}
