"""Keeps importable the modules that a released manual teaches, or that stored runs and pickles name."""

import importlib
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

MOVED: dict[str, tuple[str, ...]] = {
    "farm.envs.protocol": ("farm.envs.slots",),
    "farm.envs.moderation": ("farm.domains.moderation",),
    "farm.envs.moderation.array_env": ("farm.domains.moderation.env",),
    "farm.envs.moderation.dataset": ("farm.domains.moderation.dataset",),
    "farm.envs.moderation.gymnasium_env": ("farm.domains.moderation.env",),
    "farm.envs.moderation.index": ("farm.domains.moderation.index",),
    "farm.envs.moderation.rules": ("farm.domains.moderation.rules",),
    "farm.envs.economy.array_env": ("farm.domains.economy.game",),
    "farm.envs.economy.parallel": ("farm.domains.economy.parallel",),
    "farm.envs.economy.settings": ("farm.domains.economy.settings",),
}
"""Each former module, and the modules that hold its names now."""

RENAMED: dict[str, str] = {}
"""`former.module:Name`, and what that is called now."""


class FormerModules:
    """An import finder and loader. It is asked last, so only about modules that have no file."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        is_package = any(former.startswith(f"{name}.") for former in MOVED)
        if name in MOVED or is_package:
            return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _FormerModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Importing a module may be all that its user wants, as when that registers an environment."""
        for home in MOVED.get(module.__name__, ()):
            importlib.import_module(home)


class _FormerModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        present = RENAMED.get(f"{self.__name__}:{name}", name)
        for home in map(importlib.import_module, MOVED.get(self.__name__, ())):
            if hasattr(home, present) and not name.startswith("__"):
                return getattr(home, present)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
