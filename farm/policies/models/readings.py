"""Which of a model's outputs holds the action, and how it is read."""

import re
from typing import Literal

import msgspec
import numpy as np

from farm.kernels.network import Head
from farm.policies.graph import layers
from farm.policies.graph.tensors import Tensor
from farm.policies.models import Arrays
from farm.policies.models.wiring import Misfit
from farm.spaces import Space

ACTION_VALUES = "action values"
"""The name of an output that is known not to be logits, and so cannot be sampled."""
_NOT_ACTIONS = re.compile(
    r"^(state_)?values?$|^vf?$|critic|log_?p(rob)?s?$|log_?prob|std|sigma|entropy|shape|version|memory_size"
)
_GREEDY = "deterministic_"
"""Unity ML-Agents marks so the outputs that draw no random numbers."""
_LEAST_LOGIT = -1e30
"""For a probability of 0. It is above the logit of a masked choice."""

Kind = Literal["logits", "probabilities", "choices", "action", "gaussian"]
_DESCRIPTIONS = {
    "logits": "as logits or values",
    "probabilities": "as probabilities",
    "choices": "as the action",
    "action": "as the action, clipped to the bounds",
    "gaussian": "as a Gaussian's mean, clipped to the bounds",
}


class Reading(msgspec.Struct, frozen=True):
    """`output` is read as `kind`. For a Gaussian, `log_std` names the other output."""

    output: str
    kind: Kind
    log_std: str = ""

    @property
    def outputs(self) -> list[str]:
        return [self.output, self.log_std] if self.log_std else [self.output]

    @property
    def is_scores(self) -> bool:
        """Whether there is a number for each choice, so that masks apply."""
        return self.kind in ("logits", "probabilities")

    @property
    def is_distribution(self) -> bool:
        return self.kind == "gaussian" or (self.is_scores and self.output != ACTION_VALUES)

    def __str__(self) -> str:
        return f"output {self.output!r} read {_DESCRIPTIONS[self.kind]}"

    def head(self, actions: Space) -> Head:
        """It takes what `head_inputs` gives."""
        if self.kind == "gaussian":
            return Head("spread", actions)
        if self.is_scores:
            return Head("bernoulli" if actions.kind == "MultiBinary" else "categorical", actions)
        return Head("fixed", actions)

    def head_inputs(self, values: Tensor, actions: Space) -> Tensor:
        """From the outputs, flat and joined."""
        graph = values.graph
        if self.kind == "choices" and actions.kind == "MultiBinary":
            return values - 0.5
        if self.kind == "choices":
            # A number that is not among the choices leaves none finite, which fails the episode.
            parts = zip(actions.starts, actions.sizes, strict=True)
            hits = [
                values[part].apply("equal", start + np.arange(size))
                for part, (start, size) in enumerate(parts)
            ]
            return graph.join(hits, 0).apply("where", 0, -np.inf)
        if self.kind != "probabilities":
            return values
        if actions.kind == "MultiBinary":
            return layers.clip(values.apply("log") - (1 - values).apply("log"), _LEAST_LOGIT, -_LEAST_LOGIT)
        logits = [graph.logits.get(cell) for cell in values.cells.tolist()]
        if None in logits:
            return layers.clip(values.apply("log"), _LEAST_LOGIT, None)
        return Tensor(graph, np.array(logits))


def choose_reading(outputs: Arrays, actions: Space, asked: str, deterministic: bool) -> Reading:
    """`outputs` has a row for each probe, and none of the state. `asked` is `--policy-output`."""
    if len(outputs) == 1 and asked not in outputs:
        asked = ""  # The flag is for another of the run's policies.
    if asked and asked not in outputs:
        raise Misfit(f"It has no output {asked!r}. Give --policy-output one of {', '.join(outputs)}.")
    kinds = {name: kind for name in [asked] if asked and (kind := _kind(outputs[name], actions))}
    if not asked:
        kinds = {name: kind for name, values in outputs.items() if (kind := _kind(values, actions))}
    if not kinds:
        raise Misfit(
            f"{f'Its output {asked!r} is no' if asked else 'No output is an'} action of {actions}. Check "
            "--env, or give a function that makes an action of its outputs with --loader module:function."
        )
    likely = [name for name in kinds if not _NOT_ACTIONS.search(name.lower())] or list(kinds)
    if any(name.startswith(_GREEDY) for name in likely) and len(likely) > 1:
        likely = [name for name in likely if name.startswith(_GREEDY) == deterministic] or likely
    if len(likely) > 1:
        raise Misfit(
            f"Each of {', '.join(likely)} could be an action of {actions}. Choose with --policy-output NAME."
        )
    [name] = likely
    log_std = re.sub("mean$", "log_std", name)
    if kinds[name] == "action" and log_std != name and log_std in kinds:
        return Reading(name, "gaussian", log_std)
    return Reading(name, kinds[name])


def bounds_warning(reading: Reading, outputs: Arrays, actions: Space) -> list[str]:
    """Many exports leave out the scaling from tanh to the bounds."""
    if reading.kind != "action":
        return []
    low, high = actions.bounds()
    is_squashed = 0.999 < np.abs(outputs[reading.output]).max() <= 1
    if not is_squashed or not np.isfinite([low, high]).all() or ((low == -1) & (high == 1)).all():
        return []
    return [
        "Its actions stay between -1 and 1, which are not the environment's bounds, and they are used as "
        "they are. If training scaled them, as SB3's SAC and TD3 do, this score is wrong: export the scaling "
        "too, or wrap the environment in gymnasium.wrappers.RescaleAction."
    ]


def _kind(values: np.ndarray, actions: Space) -> Kind | None:
    width, is_float = values.shape[1], values.dtype.kind == "f"
    values = values[np.isfinite(values).all(axis=1)]
    if actions.kind == "Box":
        return "action" if width == actions.width else None
    if actions.kind == "MultiBinary":
        if width != actions.width:
            return None
        if np.isin(values, (0, 1)).all():
            return "choices"
        return "probabilities" if ((values >= 0) & (values <= 1)).all() else "logits"
    if is_float and width == actions.width:
        totals = np.add.reduceat(values, np.cumsum((0, *actions.sizes[:-1])), axis=1)
        is_normalised = len(values) and (values >= 0).all() and np.allclose(totals, 1, atol=1e-3)
        return "probabilities" if is_normalised else "logits"
    if width == len(actions.sizes) and (not is_float or (values == values.round()).all()):
        return "choices"
    return None
