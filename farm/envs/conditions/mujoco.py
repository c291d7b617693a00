"""Conditions on a MuJoCo model: factors on its masses, friction, gains and damping, and pushes."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from farm.envs.conditions import Conditions, push_step, value_at
from farm.envs.conditions.wrappers import Condition, Noise, unknown_part
from farm.errors import BadInput, import_extra

mujoco = import_extra("mujoco", "mujoco")

_Selection = dict[str, np.ndarray]
"""For each array of the model, the rows that a factor scales."""


def find_simulation(env: gym.Env, name: str) -> tuple[Any, Any]:
    """The environment's `MjModel` and `MjData`, under whatever names it or an object of its keeps them."""
    own = list(vars(env.unwrapped).values())
    held = [*own, *(inner for each in own for inner in _attributes(each))]
    for data in held:
        if isinstance(data, mujoco.MjData):
            return data.model, data
    raise BadInput(
        f"{name} needs a MuJoCo environment, and {type(env.unwrapped).__name__} holds no mujoco.MjData. "
        "Vary its own settings with attr.PATH or arg.KEY."
    )


def _attributes(value: Any) -> Iterator[Any]:
    if not isinstance(value, type):
        yield from getattr(value, "__dict__", {}).values()


class ModelFactors(Condition):
    """Sets the arrays before each reset, from the values that they had when the environment was made."""

    def __init__(self, env: gym.Env, factors: Conditions) -> None:
        super().__init__(env, next(iter(factors)), None)
        self.model = model = find_simulation(env, self.name)[0]
        self._factors = factors
        self._rows = {name: _select(model, name) for name in factors}
        fields = {field for rows in self._rows.values() for field in rows}
        self._usual = {field: getattr(model, field).copy() for field in fields}
        self._scaled = self._usual
        self._scratch = mujoco.MjData(model) if "body_mass" in fields else None

    def begin(self, seed: int) -> None:
        self._scaled = {field: usual.copy() for field, usual in self._usual.items()}
        for name, value in self._factors.items():
            factor = value_at(name, value, seed)
            for field, rows in self._rows[name].items():
                self._scaled[field][rows] *= factor
        changed = False
        for selection in self._rows.values():
            for field, rows in selection.items():
                array = getattr(self.model, field)
                changed |= field == "body_mass" and not np.array_equal(array[rows], self._scaled[field][rows])
                array[rows] = self._scaled[field][rows]
        if changed:
            self._derive_constants()

    def overwritten(self) -> list[str]:
        model = find_simulation(self.env, self.name)[0]

        def holds(field: str, rows: np.ndarray) -> bool:
            return np.array_equal(getattr(model, field)[rows], self._scaled[field][rows])

        return [name for name, rows in self._rows.items() if not all(map(holds, rows, rows.values()))]

    def _derive_constants(self) -> None:
        """Subtree masses and the solver's weights follow from the masses. The camera's framing stays."""
        statistics = self.model.stat
        framing = statistics.extent, statistics.center.copy(), statistics.meansize
        mujoco.mj_setConst(self.model, self._scratch)
        statistics.extent, statistics.center, statistics.meansize = framing


def _select(model: Any, name: str) -> _Selection:
    _, kind, *rest = name.split(".", 2)
    part = rest[0] if rest else None
    if kind == "mass":
        # As with a denser material.
        bodies = _rows(name, part, "body", model.nbody, _own(model.body, model.nbody))
        return {"body_mass": bodies, "body_inertia": bodies}
    if kind == "friction":
        parts = _of_bodies(model, model.geom_bodyid) | _own(model.geom, model.ngeom)
        geoms = _rows(name, part, "geom or body", model.ngeom, parts)
        pairs = np.isin(model.pair_geom1, geoms) | np.isin(model.pair_geom2, geoms)
        return {"geom_friction": geoms, "pair_friction": np.flatnonzero(pairs)}
    if kind == "damping":
        joints = {key: np.isin(model.dof_jntid, rows) for key, rows in _own(model.joint, model.njnt).items()}
        parts = _of_bodies(model, model.dof_bodyid) | joints
        return {"dof_damping": _rows(name, part, "joint or body", model.nv, parts)}
    return _select_actuators(model, name, part)


def _select_actuators(model: Any, name: str, part: str | None) -> _Selection:
    """The bias is scaled too, or a position servo would aim at another angle."""
    count = len(model.actuator_gainprm)
    drives_a_joint = model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT.value
    driven = np.where(drives_a_joint, model.actuator_trnid[:, 0], -1)
    parts = {key: np.isin(driven, rows) for key, rows in _own(model.joint, model.njnt).items()}
    rows = _rows(name, part, "actuator or driven joint", count, parts | _own(model.actuator, count))
    gains = [mujoco.mjtGain.mjGAIN_FIXED.value, mujoco.mjtGain.mjGAIN_AFFINE.value]
    if not np.isin(model.actuator_gaintype[rows], gains).all():
        raise BadInput(
            f"{name} scales motors and servos, and this model has other actuators, such as muscles. "
            "Vary their parameters with attr.PATH."
        )
    return {"actuator_gainprm": rows, "actuator_biasprm": rows}


def _own(look_up: Any, count: int) -> dict[str, Any]:
    return {look_up(index).name: [index] for index in range(count)}


def _of_bodies(model: Any, owners: np.ndarray) -> dict[str, Any]:
    return {model.body(index).name: owners == index for index in range(model.nbody)}


def _rows(name: str, part: str | None, kind: str, count: int, parts: Mapping[str, Any]) -> np.ndarray:
    everything = np.arange(count)
    if part is None:
        return everything
    known = [key for key, rows in parts.items() if key and len(everything[rows])]
    if part not in known:
        raise unknown_part(name, f"the model has no {kind} named {part!r}", part, known)
    return everything[parts[part]]


class Push(Noise):
    """Adds to the root body's level velocity, once in an episode. A planar body goes forwards or back."""

    def __init__(self, env: gym.Env, name: str, value: Any, horizon: int) -> None:
        super().__init__(env, name, value)
        self._horizon = horizon
        self._axes = _level_axes(find_simulation(env, name)[0], name)
        self._steps_left = -1
        self._direction: list[float] = []

    def begin(self, seed: int) -> None:
        super().begin(seed)
        self._steps_left = push_step(self.generator, self._horizon)
        angle = self.generator.uniform(0, 2 * math.pi)
        if len(self._axes) == 1:
            self._direction = [math.copysign(1, math.cos(angle))]
        else:
            self._direction = [math.cos(angle), math.sin(angle)]

    def step(self, action: Any) -> Any:
        if self._steps_left == 0:
            data = find_simulation(self.env, self.name)[1]
            data.qvel[self._axes] += self.value * np.array(self._direction)
        self._steps_left -= 1
        return self.env.step(action)


def _level_axes(model: Any, name: str) -> list[int]:
    """The places in `qvel` that move the root of the robot, which is what the actuators drive."""
    driven = model.actuator_trnid[model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT.value, 0]
    roots = model.body_rootid[model.jnt_bodyid[driven] if len(driven) else model.jnt_bodyid]
    for root in dict.fromkeys(roots):
        # A root may be a fixed frame that holds the first body with joints.
        joints = np.flatnonzero(model.body_rootid[model.jnt_bodyid] == root)
        axes = []
        for joint in joints[model.jnt_bodyid[joints] == model.jnt_bodyid[joints[0]]]:
            place = int(model.jnt_dofadr[joint])
            if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_FREE.value:
                return [place, place + 1]
            if model.jnt_type[joint] == mujoco.mjtJoint.mjJNT_SLIDE.value and not model.jnt_axis[joint, 2]:
                axes.append(place)
        if axes:
            return axes[:2]
    raise BadInput(f"{name} needs a root body with a free joint or a level slide, and the model has none.")
