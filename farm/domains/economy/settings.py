"""Every figure of the economy, and how the AI Economist's hparams.yaml and action_arrays.pickle hold them."""

import io
import itertools
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import msgspec
import numpy as np
from msgspec import Meta

from farm.errors import BadInput, did_you_mean
from farm.games.interface import MOST_STEPS
from farm.games.spec import GameInfo
from farm.inputs.yaml_files import convert_section, section_of
from farm.spaces import Space

_LARGE = 1e18
Number = Annotated[float, Meta(ge=-_LARGE, le=_LARGE)]
Amount = Annotated[float, Meta(ge=0, le=_LARGE)]
Positive = Annotated[float, Meta(gt=0, le=_LARGE)]
Share = Annotated[float, Meta(ge=0, le=1)]
_GRID = Meta(min_length=1, max_length=10_000)

_ALPHAS = (0.2, 0.3, 0.4, 0.6, 0.8)
_FIRM_ENDOWMENT_PER_CONSUMER = 22_000.0

SECTIONS = ("agents", "world", "train", "choices")
_MOST_PICKLE_BYTES = 2**24
_TYPES = ("consumer", "firm", "government")

# These follow from the other settings. Where they disagree, the saved policies do not fit and are refused.
_DERIVED = {
    *(
        f"{name}_{size}"
        for name in _TYPES
        for size in ("state_dim", "action_dim", "digit_dims", "num_actions")
    ),
    *(f"consumer_num_{part}_actions" for part in ("consume", "work", "whichfirm")),
    *("global_state_dim", "max_possible_consumption", "max_possible_hours_worked"),
}
# The learner standardises returns, so these change nothing. The second is read only under `train`.
_IDLE = {*(f"{name}_reward_scale" for name in _TYPES), "should_boost_firm_reward", "consumer_penalty_scale"}
_SCHEDULE = {
    *(f"{name}_{key}" for name in _TYPES for key in ("training_start", "training_list", "lr_multiple")),
    *(f"{name}_anneal_entropy" for name in ("consumer", "firm", "govt")),
    *(f"train_{name}_every" for name in ("consumers", "firms", "government")),
    *("firm_anneal_wages", "firm_anneal_prices", "government_anneal_taxes", "consumer_anneal_theta"),
    *("firm_begin_anneal_action", "government_begin_anneal_action"),
    *("training_schedule_mod", "consumer_mod_threshold"),
}
"""Keys under `agents` that say only how the AI Economist trained."""
_DEBT_PENALTIES = {f"{name}_noponzi_{key}" for name in _TYPES[:2] for key in ("start", "eta")}


class Choices(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The values on offer for each decision. Firms and the government choose among all combinations."""

    consumption: Annotated[list[Amount], _GRID] = msgspec.field(default_factory=lambda: [*range(11)])
    hours: Annotated[list[Amount], _GRID] = msgspec.field(default_factory=lambda: [*range(0, 1041, 260)])
    prices: Annotated[list[Amount], _GRID] = msgspec.field(default_factory=lambda: [*range(0, 2501, 500)])
    wages: Annotated[list[Amount], _GRID] = msgspec.field(default_factory=lambda: [*range(0, 45, 11)])
    investment: Annotated[list[Share], _GRID] = msgspec.field(default_factory=lambda: [0.1])
    income_tax: Annotated[list[Share], _GRID] = msgspec.field(default_factory=lambda: _fifths())
    corporate_tax: Annotated[list[Share], _GRID] = msgspec.field(default_factory=lambda: _fifths())

    def grids(self) -> dict[str, list]:
        combinations = {
            "price_and_wage": (self.prices, self.wages, self.investment),
            "tax_choices": (self.income_tax, self.corporate_tax),
        }
        # One more than a grid may hold, which is enough for it to be refused.
        grids: dict[str, list] = {
            name: list(itertools.islice(itertools.product(*parts), 10_001))
            for name, parts in combinations.items()
        }
        return {"consumption_choices": self.consumption, "work_choices": self.hours, **grids}


def _fifths() -> list[float]:
    return [step / 5 for step in range(6)]


class Grids(msgspec.Struct, frozen=True, kw_only=True):
    """What each action number stands for."""

    consumption_choices: Annotated[list[Amount], _GRID]
    work_choices: Annotated[list[Amount], _GRID]
    price_and_wage: Annotated[list[tuple[Amount, Amount, Share]], _GRID]
    """The third figure is the share of income that is invested."""
    tax_choices: Annotated[list[tuple[Share, Share]], _GRID]


class Agents(msgspec.Struct, frozen=True, kw_only=True):
    num_consumers: Annotated[int, Meta(ge=1, le=100_000)] = 100
    num_firms: Annotated[int, Meta(ge=1, le=1000)] = 10
    num_governments: Literal[1] = 1
    max_possible_price: Positive | None = None
    max_possible_wage: Positive | None = None
    capital_scale: Positive = 10_000.0
    """These three only scale the policies' inputs. None stands for the largest on offer."""
    government_counts_firm_reward: bool = False
    firm_reward_for_government_factor: Number = 1.0


class World(msgspec.Struct, frozen=True, kw_only=True):
    maxtime: Annotated[int, Meta(ge=1, le=100_000)] = 10
    initial_consumer_endowment: Amount = 2000.0
    initial_firm_endowment: Number | None = None
    initial_prices: Amount = 1000.0
    initial_wages: Amount = 22.0
    initial_stocks: Amount = 0.0
    initial_income_tax: Share = 0.0
    initial_corporate_tax: Share = 0.0
    initial_capital: Literal["twolevel", "proportional"] | Amount | list[Amount] = "twolevel"
    production_alpha: Literal["fixed_array", "proportional"] | Share | list[Share] = "fixed_array"
    technology: Amount = 0.01
    labor_floor: Amount = 0.0
    interest_rate: Amount = 0.1
    consumer_theta: Amount = 0.01
    paretoscaletheta: Positive | None = 4.0
    crra_param: Annotated[float, Meta(ge=0, le=10)] = 0.1
    use_importer: bool = True
    importer_price: Amount = 500.0
    importer_quantity: Amount = 100.0

    def __post_init__(self) -> None:
        if self.crra_param == 1:
            raise ValueError("crra_param must not be exactly 1")


class Train(msgspec.Struct, frozen=True, kw_only=True):
    """The settings under `train` that belong to the game."""

    digit_representation_size: Annotated[int, Meta(ge=1, le=18)] = 10
    should_boost_firm_reward: bool = False
    boost_firm_reward_factor: Number = 1.0


class EconomySettings(msgspec.Struct, frozen=True, kw_only=True):
    """The economy as the engine knows it: a `BuiltInGame`."""

    game: ClassVar[str] = "farm.domains.economy.game:EconomyGame"
    sections: ClassVar[tuple[str, ...]] = SECTIONS
    train_keys: ClassVar[tuple[str, ...]] = Train.__struct_fields__
    batch_size: ClassVar[int] = 8

    agents: Agents
    world: World
    train: Train
    grids: Grids

    def __post_init__(self) -> None:
        firms = self.agents.num_firms
        for name in ("initial_capital", "production_alpha"):
            if isinstance(given := getattr(self.world, name), list) and len(given) != firms:
                raise ValueError(f"{name} has {len(given)} values for {firms} firms")

    @staticmethod
    def from_hparams(
        given: Mapping[str, Any], source: str, grids: Path | None, strict: bool
    ) -> tuple["EconomySettings", list[str]]:
        settings = read_settings(given, source, grids)
        warnings = unknown_settings(given, source) + _unhonoured_settings(given, source)
        if strict:
            warnings += _schedule_settings(given, source)
        return settings, warnings

    def to_hparams(self) -> tuple[dict[str, dict[str, Any]], bytes]:
        sections = {name: msgspec.to_builtins(getattr(self, name)) for name in ("agents", "world", "train")}
        price, wage = self.price_and_wage_scales()
        sections["agents"] |= {"max_possible_price": price, "max_possible_wage": wage}
        sections["agents"] |= {f"{name}_reward_scale": 1.0 for name in _TYPES}
        sections["world"]["initial_firm_endowment"] = self.firm_endowment()
        rows = msgspec.structs.asdict(self.grids)
        arrays = {name: np.array(each, np.float64).reshape(len(each), -1) for name, each in rows.items()}
        return sections, pickle.dumps(arrays)

    def info(self) -> GameInfo:
        steps = self.world.maxtime
        if steps > MOST_STEPS:
            raise BadInput(
                f"A game must end within {MOST_STEPS:,} steps. Lower world.maxtime from {steps:,}."
            )
        inputs = self.inputs()
        seen = sum(count * inputs[name] for name, count in self.counts().items())
        return GameInfo(agents=self.ids(), steps=steps, inputs=steps * seen)

    def counts(self) -> dict[str, int]:
        return {"consumer": self.agents.num_consumers, "firm": self.agents.num_firms, "government": 1}

    def ids(self) -> dict[str, list[str]]:
        return {name: [f"{name}_{index}" for index in range(count)] for name, count in self.counts().items()}

    def inputs(self) -> dict[str, int]:
        firms = self.agents.num_firms
        digits = self.train.digit_representation_size
        public = firms * (3 + digits) + 3
        return {"consumer": public + digits + 1, "firm": public + digits + 2 + firms, "government": public}

    def actions(self) -> dict[str, Space]:
        firms, grids = self.agents.num_firms, self.grids
        sizes = (*[len(grids.consumption_choices)] * firms, len(grids.work_choices), firms)
        return {
            "consumer": Space("MultiDiscrete", (len(sizes),), "int64", sizes=sizes, starts=(0,) * len(sizes)),
            "firm": Space("Discrete", (), "int64", sizes=(len(grids.price_and_wage),), starts=(0,)),
            "government": Space("Discrete", (), "int64", sizes=(len(grids.tax_choices),), starts=(0,)),
        }

    def price_and_wage_scales(self) -> tuple[float, float]:
        price, wage, _ = np.max(self.grids.price_and_wage, axis=0).tolist()
        return self.agents.max_possible_price or price or 1.0, self.agents.max_possible_wage or wage or 1.0

    def firm_endowment(self) -> float:
        given = self.world.initial_firm_endowment
        return _FIRM_ENDOWMENT_PER_CONSUMER * self.agents.num_consumers if given is None else given

    def theta_shares(self) -> np.ndarray:
        """Each consumer's dislike of work, over `consumer_theta`."""
        count, scale = self.agents.num_consumers, self.world.paretoscaletheta
        return (1 - np.arange(count) / count) ** (1 / scale) if scale else np.ones(count)

    def capitals(self) -> np.ndarray:
        firms, given = np.arange(self.agents.num_firms), self.world.initial_capital
        if given == "twolevel":
            return np.where(firms < len(firms) // 2, 5000.0, 10_000.0)
        return (firms + 1) / 5 if given == "proportional" else np.full(len(firms), given, np.float64)

    def alphas(self) -> np.ndarray:
        firms, given = np.arange(self.agents.num_firms), self.world.production_alpha
        if given == "proportional":
            return (firms % max(1, len(firms) // 2) + 1) / 5
        return np.resize(np.array(_ALPHAS if given == "fixed_array" else given, np.float64), len(firms))


def read_settings(given: Mapping[str, Any], source: str, pickled: Path | None = None) -> EconomySettings:
    """`given` holds the `SECTIONS`. Grids come from the `pickled` file if there is one."""
    agents, world, train, choices = (section_of(given, name, source) for name in SECTIONS)
    if "consumer_state_dim" in agents:
        # The AI Economist wrote this file, and there a missing key means something other than the default.
        world = {"paretoscaletheta": None, "initial_capital": 1.0, **world}
    if pickled and pickled.exists():
        grids = convert_section(_read_arrays(pickled), Grids, str(pickled))
    else:
        offered = convert_section(choices, Choices, f"{source}, choices")
        grids = convert_section(offered.grids(), Grids, f"{source}, choices")
    parts: dict[str, Any] = {
        "agents": convert_section(agents, Agents, f"{source}, agents"),
        "world": convert_section(world, World, f"{source}, world"),
        "train": convert_section(train, Train, f"{source}, train"),
    }
    try:
        return EconomySettings(**parts, grids=grids)
    except ValueError as error:
        raise BadInput(f"{source}: {error}. Give one number, or one for each firm.") from error


def unknown_settings(given: Mapping[str, Any], source: str) -> list[str]:
    """A sentence for each key under `agents` and `world` that means nothing here."""
    known = {
        "agents": {*Agents.__struct_fields__, *_DERIVED, *_IDLE, *_SCHEDULE, *_DEBT_PENALTIES},
        "world": set(World.__struct_fields__),
    }
    return [
        f"{source}: {name}.{key} is not a setting of the economy.{did_you_mean(str(key), keys)}"
        for name, keys in known.items()
        for key in section_of(given, name, source)
        if key not in keys
    ]


def _unhonoured_settings(given: Mapping[str, Any], source: str) -> list[str]:
    """A sentence for each setting that changes the AI Economist's game, and not this one."""
    agents = section_of(given, "agents", source)
    return [
        f"{source}: agents.{key} is not honoured, so rewards here carry no penalty for ending in debt."
        for key in sorted(_DEBT_PENALTIES)
        if agents.get(key)
    ]


def _schedule_settings(given: Mapping[str, Any], source: str) -> list[str]:
    """A sentence for each setting that someone who is about to train would expect to matter."""
    return [
        f"{source}: agents.{key} is from the AI Economist's schedule. Leave it out, and set stages and train."
        for key in section_of(given, "agents", source)
        if key in _SCHEDULE
    ]


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        of_numpy = module in ("numpy", "numpy._core.multiarray", "numpy._core.numeric")
        if of_numpy and name in ("ndarray", "dtype", "_reconstruct", "_frombuffer"):
            return super().find_class(module, name)
        if (module, name) == ("_codecs", "encode"):  # How protocol 2 spells bytes.
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it holds {module}.{name}, and nothing but arrays is unpickled")


def _read_arrays(path: Path) -> dict[str, list]:
    try:
        if path.stat().st_size > _MOST_PICKLE_BYTES:
            raise ValueError(f"it is over the limit of {_MOST_PICKLE_BYTES >> 20} MB")
        arrays = _ArrayUnpickler(io.BytesIO(path.read_bytes()), encoding="latin-1").load()
        return {name: _as_written(arrays[name]) for name in Grids.__struct_fields__ if name in arrays}
    except Exception as error:
        raise BadInput(
            f"Cannot read {path}: {error or type(error).__name__}. It must be a pickled dict of the arrays "
            f"{', '.join(Grids.__struct_fields__)}."
        ) from error


def _as_written(values: Any) -> list:
    array = np.asarray(values)
    if array.dtype.kind not in "fiu" or array.size > 100_000:
        raise ValueError("an array is not a small grid of numbers")
    # Through text, so that a float32 tenth becomes 0.1 and not 0.10000000149.
    exact = array.astype(str).astype(np.float64)
    return (exact[:, 0] if exact.shape[1:] == (1,) else exact).tolist()
