"""What the formats share whose policies are a Python object with no spaces of its own.

A format names the loader that makes the object. What the object is then decides how it plays.
"""

import hashlib
import importlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import msgspec
from msgspec.structs import replace

from farm.cache import is_intact, source_digest
from farm.errors import BadInput
from farm.helper import Helper
from farm.inputs.digests import read_file_ref, read_unchanged
from farm.inputs.references import import_module
from farm.policies import vec_normalize
from farm.policies.artifact import FoundPolicy, ModelFile, PolicyArtifact
from farm.policies.cache import POLICY_CACHE, library_versions
from farm.policies.formats import Format
from farm.policies.objects import ATTACHMENT, SOURCE, WIRING, is_sb3, load_object
from farm.work import FileRef

if TYPE_CHECKING:
    from farm.rollout.settings import Settings
    from farm.rollout.spec import RolloutSpec

Fitted = tuple[PolicyArtifact, dict[str, FileRef]]
"""A policy that fits an environment, and the files made for its runtime."""

_PLAIN_SUFFIXES = ("", ".bin", ".ckpt", ".model")
_NUMBERED = re.compile(
    r"(?P<prefix>(.*[-_=.]|.*(steps?|iter|epoch|ckpt))?)(?P<steps>\d+)(?P<unit>[kKM]?)(?P<rest>[-_]?steps?)?"
)
_COUNTS_STEPS = re.compile(r"step|iter|epoch|ckpt|checkpoint", re.IGNORECASE)
_COUNTS_RUNS = re.compile(r"(seed|run|trial|opset|version)[-_=.]$|\d\.$", re.IGNORECASE)
_UNITS = {"": 1, "k": 10**3, "K": 10**3, "M": 10**6}


class ObjectFormat(Format):
    """It is read only once the environment is known, in `adapt`."""

    title: ClassVar[str] = ""
    loader: ClassVar[str] = ""
    """`module:function`, which gets the file's path in the helper or a worker."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    runs_user_code: ClassVar[bool] = False
    """If not, what is made of a file is cached by its content."""

    def __init__(self) -> None:
        self._latest: dict[str, Fitted] = {}

    def may_hold(self, path: Path) -> bool:
        return (
            bool(self.suffixes)
            and path.suffix.lower() in (*self.suffixes, *_PLAIN_SUFFIXES)
            and path.is_file()
        )

    def read(self, found: FoundPolicy, helper: Helper, imports: Sequence[str]) -> PolicyArtifact:
        return PolicyArtifact(
            name=found.name,
            runtime="python",
            algorithm=self.title,
            source=read_file_ref(found.path) if found.path else None,
            reference=found.reference,
            loader=found.loader or self.loader,
            training_steps=found.training_steps,
        )

    def adapt(self, spec: "RolloutSpec", settings: "Settings", helper: Helper) -> "RolloutSpec":
        if spec.frame_stack > 1 and spec.info.observations.kind not in ("Box", "Dict"):
            raise BadInput("Frames can be stacked only for Box observations. Drop --frame-stack.")
        given = spec.policy
        asked = replace(
            given,
            observations=spec.info.observations.stacked(spec.frame_stack),
            actions=spec.info.actions,
            uses_masks=spec.info.has_masks,
            output=settings.policy_output or "",
            kernel=settings.kernel,
        )
        policy = self._fit(asked, spec.deterministic, helper, spec.env.imports)[0]
        if given.statistics and policy.observations:
            statistics, shown = vec_normalize.load_statistics(given.statistics), Path(given.statistics.path)
            vec_normalize.check_fit(statistics, policy.observations, spec.frame_stack, shown, given.name)
        if settings.deterministic is False and not policy.samples:
            raise BadInput(
                f"{given.name} gives no distribution to sample from: its actions are {policy.reading}. Drop "
                "--stochastic, or give a policy that outputs logits, probabilities or a torch distribution."
            )
        return replace(spec, policy=policy, deterministic=spec.deterministic or not policy.samples)

    def files(self, policy: PolicyArtifact, helper: Helper, imports: Sequence[str]) -> dict[str, FileRef]:
        if policy.runtime == "python":
            return source_copies(policy)
        fitted = self._latest.get(_identity(policy))
        if not (fitted and all(map(is_intact, fitted[1].values()))):
            fitted = self._fit(replace(policy, kernel=policy.kernel_on_resume), True, helper, imports)
        policy.require_runtime(fitted[0].runtime)
        return fitted[1] | (source_copies(policy) if WIRING in fitted[1] else {})

    def _fit(
        self,
        asked: PolicyArtifact,
        deterministic: bool,
        helper: Helper,
        imports: Sequence[str],
    ) -> Fitted:
        key = [msgspec.msgpack.encode(asked), deterministic, source_digest(), library_versions()]
        fitted: Fitted | None = None if self.runs_user_code else POLICY_CACHE.get(key, Fitted)
        if not (fitted and all(map(is_intact, fitted[1].values()))):
            fitted = helper.call(f"{__name__}:fit_object", asked, deterministic, [*imports])
            if not self.runs_user_code:
                POLICY_CACHE.put(key, fitted)
        assert fitted
        self._latest[_identity(fitted[0])] = fitted
        return fitted


def source_copies(policy: PolicyArtifact) -> dict[str, FileRef]:
    """What `load_object` needs in a worker. They are copies, since training may overwrite the originals."""
    if policy.source is None:
        return {}
    sources = {SOURCE: policy.source} | {ATTACHMENT + key: each for key, each in policy.attachments.items()}
    return {key: POLICY_CACHE.keep(read_unchanged(each), ".source") for key, each in sources.items()}


def numbered_file(path: Path) -> ModelFile:
    """For a file that records no training steps. A number that ends its name is taken for them, if the name
    says so or the files beside it are numbered alike."""
    stem = path.name if path.suffix[1:].isdigit() else path.stem
    parts = _NUMBERED.fullmatch(stem)
    if not parts or _COUNTS_RUNS.search(parts["prefix"]):
        return ModelFile(path, stem, hides_normalization=True)
    if not _COUNTS_STEPS.search(stem) and not any(itertools.islice(_numbered_alike(path, parts), 1, 2)):
        return ModelFile(path, stem, hides_normalization=True)
    steps = int(parts["steps"]) * _UNITS[parts["unit"]]
    return ModelFile(path, stem, steps, hides_normalization=True, is_numbered=True)


def _numbered_alike(path: Path, parts: re.Match[str]) -> Iterator[Path]:
    for other in path.parent.iterdir():
        theirs = other.suffix == path.suffix and _NUMBERED.fullmatch(other.stem)
        if theirs and theirs["prefix"] == parts["prefix"]:
            yield other


def _identity(policy: PolicyArtifact) -> str:
    """What decides the files of a policy that has been fitted."""
    sources = [file.sha256 for file in (policy.source, *policy.attachments.values()) if file]
    spaces = [policy.observations, policy.actions, policy.uses_masks]
    parts = [sources, spaces, policy.reference, policy.loader, policy.output, policy.runtime]
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()


def fit_object(policy: PolicyArtifact, deterministic: bool, imports: list[str]) -> Fitted:
    """Runs in the helper process. `policy` has the environment's spaces, and `uses_masks` if it has masks."""
    from farm.policies.models.fitting import NoCall, fit_network
    from farm.policies.runtimes.model import as_model
    from farm.policies.runtimes.python import fit_python, works_on_arrays

    for module in imports:
        import_module(module)
    thing = load_object(policy, {})
    if is_sb3(thing):
        fitted: Fitted = importlib.import_module("farm.policies.sb3.snapshots").fit_live(thing, policy)
        return fitted
    if model := as_model(thing):
        try:
            return fit_network(model, policy, deterministic)
        except NoCall:
            # A module's forward may do its own conversion from NumPy.
            if not (callable(thing) and works_on_arrays(thing, policy)):
                raise
    if callable(thing) or hasattr(thing, "predict"):
        return fit_python(thing, replace(policy, output=""), deterministic), {}
    origin = f"{policy.loader} returned" if policy.loader else f"{policy.name} is"
    remedy = "Load the weights into the module, and give that." if isinstance(thing, dict) else ""
    raise BadInput(
        f"{origin} a {type(thing).__name__}, which is not a policy. "
        + (remedy or "Give a function, a class, a torch module or an object with predict.")
    )
