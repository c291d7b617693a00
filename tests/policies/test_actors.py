"""Each kind of policy acts as SB3 does, and an episode's actions do not depend on its neighbours."""

import random

import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from scipy import stats

from farm.errors import BadInput
from farm.policies.actor import UnusableOutputs
from farm.policies.sb3.checking import each_part
from tests.policies.kinds import DENSE, KINDS, MISBEHAVING, TORCH, plain_episode, stack
from tests.policies.toys import Toy


def play(actor, kind, seeds):
    """Runs the episodes side by side, in as few rounds as their slots allow. Returns each one's rewards."""
    count = actor.fixed_slots or 5
    waiting, live, rewards = list(seeds), {}, {seed: [] for seed in seeds}
    while waiting or live:
        for seed in list(waiting):
            free = [seed % count] if actor.fixed_slots else range(count)
            if (slot := next((slot for slot in free if slot not in live), None)) is not None:
                waiting.remove(seed)
                env = Toy(**kind.env_args)
                live[slot] = (seed, env, env.reset(seed=seed)[0])
        slots = sorted(live)
        live_seeds, envs, observations = zip(*(live[slot] for slot in slots), strict=True)
        masks = np.stack([env.action_masks() for env in envs]) if actor.uses_masks else None
        steps = np.array([len(rewards[seed]) for seed in live_seeds])
        actions = actor.act(np.array(slots), stack(observations), masks, np.array(live_seeds), steps)
        for slot, seed, env, action in zip(slots, live_seeds, envs, actions, strict=True):
            observation, reward, done, *_ = env.step(action)
            rewards[seed].append(reward)
            live[slot] = (seed, env, observation)
            if done:
                del live[slot]
    return rewards


# Some of these share a slot, so state that outlived an episode would show.
SEEDS = [0, 1, 2, 7, 32, 33, 64]


@pytest.mark.parametrize("name", KINDS)
def test_greedy_returns_are_those_of_sb3(name, saved, prepare, actor_of):
    model, path = saved(name)
    spec = prepare(path)
    assert (spec.runtime, bool(spec.why_not_kernel)) == (
        ("lowered", False) if name in DENSE else ("torch", True)
    )
    ours = [sum(rewards) for rewards in play(actor_of(spec), KINDS[name], SEEDS).values()]
    theirs = [plain_episode(model, Toy(**KINDS[name].env_args), seed)[0] for seed in SEEDS]
    assert ours == pytest.approx(theirs, rel=1e-4, abs=1e-4)
    assert len(set(theirs)) > 3


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("name", [*TORCH, "noisy"])
def test_torch_episodes_have_the_same_bits_alone_and_in_company(
    name, deterministic, saved, prepare, actor_of
):
    kind, actor = {**KINDS, **MISBEHAVING}[name], actor_of(prepare(saved(name)[1]), deterministic)
    together = play(actor, kind, SEEDS)
    for seed in (64, 7, 1):
        assert play(actor, kind, [seed]) == {seed: together[seed]}


@pytest.mark.parametrize("name", [name for name in TORCH if not name.startswith(("batch", "co", "shifting"))])
def test_graphs_run_on_the_kernel_and_act_as_on_torch(name, saved, prepare, actor_of):
    """The two paths share their random streams, so even sampled episodes agree."""
    on_kernel, on_torch = (prepare(saved(name)[1], kernel) for kernel in ("all", "dense"))
    assert (on_kernel.runtime, on_kernel.recurrent) == ("lowered", on_torch.recurrent)
    for deterministic in (True, False):
        actor = actor_of(on_kernel, deterministic)
        ours = play(actor, KINDS[name], SEEDS)
        theirs = play(actor_of(on_torch, deterministic), KINDS[name], SEEDS)
        assert ours == {seed: pytest.approx(rewards, rel=1e-4, abs=1e-4) for seed, rewards in theirs.items()}
        assert play(actor, KINDS[name], [7]) == {7: ours[7]}


SAMPLED = [name for name in KINDS if not name.startswith(("ars", "td3", "ddpg", "steep", "batch"))]


@pytest.mark.parametrize("name", SAMPLED)
def test_sampled_actions_follow_the_distribution_of_sb3(name, saved, prepare, actor_of):
    model, path = saved(name)
    actor, env = actor_of(prepare(path), deterministic=False), Toy(**KINDS[name].env_args)
    observation, count = env.reset(seed=5)[0], actor.fixed_slots or 64
    rounds = (2048 if type(actor).__name__ == "KernelActor" and "dqn" not in name else 256) // count
    batch = stack([observation] * count)
    masks = np.stack([env.action_masks()] * count) if actor.uses_masks else None
    slots = np.arange(count)
    ours = np.concatenate(
        [actor.act(slots, batch, masks, slots + count * i, 0 * slots) for i in range(rounds)]
    )
    model.set_random_seed(0)
    if hasattr(model, "exploration_rate"):
        # DQN explores for a whole batch at once.
        theirs = np.concatenate([model.predict(stack([observation]))[0] for _ in ours])
    else:
        if model.use_sde:
            model.policy.reset_noise(len(ours))
        masking = {"action_masks": masks.repeat(rounds, axis=0)} if isinstance(model, MaskablePPO) else {}
        theirs = model.predict(each_part(lambda part: part.repeat(rounds, axis=0), batch), **masking)[0]
    assert len(np.unique(ours, axis=0)) > 1
    for our_part, their_part in zip(
        ours.reshape(len(ours), -1).T, theirs.reshape(len(ours), -1).T, strict=True
    ):
        assert stats.ks_2samp(our_part, their_part, method="asymp").pvalue > 1e-3


@pytest.mark.parametrize(
    ("name", "greedy", "sampled"),
    [
        *(
            (name, "TorchActor", "TorchActor")
            for name in ("recurrent cnn", "recurrent gsde", "maskable extractor", "gelu")
        ),
        ("cnn", "ImageActor", "ImageActor"),
        ("dqn cnn", "ImageActor", "ImageActor"),
        ("contrary", "PaddedPredictActor", "SeededPredictActor"),
        ("noisy", "SeededPredictActor", "SeededPredictActor"),
    ],
)
def test_the_quickest_sound_actor_is_chosen(name, greedy, sampled, saved, prepare, actor_of):
    spec = prepare(saved(name)[1])
    assert [type(actor_of(spec, mode)).__name__ for mode in (True, False)] == [greedy, sampled]


def test_a_network_with_hidden_state_is_refused(saved, prepare, actor_of):
    with pytest.raises(BadInput, match="keeps a state"):
        actor_of(prepare(saved("remembering")[1]))


def test_a_policy_that_draws_leaves_the_global_generators_to_the_environment(saved, prepare, actor_of):
    def draws_after(work):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        work()
        return random.random(), np.random.random(), torch.rand(1).item()

    spec = prepare(saved("noisy")[1])
    assert draws_after(lambda: play(actor_of(spec), MISBEHAVING["noisy"], [1, 2])) == draws_after(
        lambda: None
    )


@pytest.mark.parametrize("name", ["recurrent", "extractor"])
def test_nan_fails_its_own_slot_only_and_does_not_linger(name, saved, prepare, actor_of):
    actor, slots = actor_of(prepare(saved(name)[1])), np.arange(3)
    observations = np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
    clean = actor.act(slots, observations, None, slots, 0 * slots)
    with pytest.raises(UnusableOutputs) as failure:
        actor.act(slots, observations * np.float32([[1], [np.nan], [1]]), None, slots, 0 * slots)
    assert failure.value.unusable.tolist() == [False, True, False]
    assert failure.value.actions[::2].tolist() == clean[::2].tolist()
    assert actor.act(slots, observations, None, slots, 0 * slots).tolist() == clean.tolist()


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
def test_cuda_without_a_gpu_is_refused(saved, prepare, actor_of, monkeypatch):
    monkeypatch.setenv("FARM_DEVICE", "cuda")
    with pytest.raises(BadInput, match="--device cpu"):
        actor_of(prepare(saved("gelu")[1]))
