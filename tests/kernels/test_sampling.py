import numpy as np
import pytest
from gymnasium import spaces
from scipy import special, stats

from farm.kernels.network import Head, Layer
from farm.kernels.policy import PackedPolicy
from farm.spaces import Space

ROWS = 20_000
SEEDS = np.arange(ROWS)
WIDE = spaces.Box(-1e6, 1e6, (2,))
THREE = spaces.Discrete(3)


def choose(kind, space, outputs, *, masks=None, latent=None, step=0, deterministic=False, **options):
    """The actions of many episodes that all have these outputs."""
    layers = [Layer(np.zeros((len(outputs), len(latent)), "f"), np.array(outputs, "f"))] if latent else []
    inputs, masks = np.tile(latent or outputs, (ROWS, 1)), masks and np.tile(masks, (ROWS, 1))
    policy = PackedPolicy(layers, Head(kind, Space.of(space), **options), inputs.shape[1], deterministic)
    actions, unusable = policy.act(inputs, masks, SEEDS, np.full(ROWS, step))
    assert unusable is None
    assert (actions.dtype, actions.shape[1:]) == (space.dtype, space.shape)
    assert all(space.contains(action) for action in actions[:50])
    return actions


def assert_odds(choices, odds):
    odds, counts = np.array(odds) / np.sum(odds), np.bincount(choices, minlength=len(odds))
    assert not counts[odds == 0].any()
    assert stats.chisquare(counts[odds > 0], odds[odds > 0] * len(choices)).pvalue > 1e-4


def assert_follows(values, distribution):
    assert stats.kstest(values, distribution.cdf).pvalue > 1e-4


def test_categorical_parts_are_independent_and_follow_their_unmasked_softmax():
    space, logits = spaces.MultiDiscrete([[3], [2]], start=[[-1], [5]], dtype=np.int16), [1.0, 9, 0, 500, 501]
    masks = [True, False, True, True, True]
    first, second = (choose("categorical", space, logits, masks=masks) - space.start).reshape(-1, 2).T
    assert_odds(2 * first + second, np.outer([np.e, 0, 1], [1, np.e]).ravel())
    assert (choose("categorical", space, logits, masks=masks, deterministic=True) == [[-1], [6]]).all()


def test_ties_go_to_the_first_choice():
    assert (choose("greedy", spaces.Discrete(3, start=10), [0.0, 2, 2], deterministic=True) == 11).all()


def test_a_logit_of_minus_infinity_is_never_chosen():
    assert_odds(choose("categorical", THREE, [0, -np.inf, 0]), [1, 0, 1])


def test_with_everything_masked_it_does_as_sb3_and_gymnasium_do():
    masks = [False] * 3
    assert_odds(choose("categorical", THREE, [0.0, 1, 2], masks=masks), [1, 1, 1])
    assert not choose("categorical", THREE, [0.0, 1, 2], masks=masks, deterministic=True).any()
    assert not choose("uniform", THREE, [], masks=masks).any()


def test_greedy_explores_with_probability_epsilon():
    assert_odds(choose("greedy", THREE, [0.0, 1, 0], epsilon=0.3), [1, 8, 1])
    assert_odds(choose("greedy", THREE, [0.0, 1, 2], epsilon=0.4, masks=[True, True, False]), [2, 8, 0])
    assert (choose("greedy", THREE, [0.0, 1, 0], epsilon=0.3, deterministic=True) == 1).all()


def test_bernoulli_bits_follow_their_sigmoids_and_masks():
    space, logits = spaces.MultiBinary([2, 2]), [1.0, 0, 5, -5]
    masks = [True, True, True, True, True, False, False, True]
    bits = choose("bernoulli", space, logits, masks=masks).reshape(-1, 4)
    assert_odds(2 * bits[:, 0] + bits[:, 1], np.outer([1, np.e], [1, 1]).ravel())
    assert (bits[:, 2:] == [0, 1]).all()
    assert (choose("bernoulli", space, logits, deterministic=True) == [[1, 0], [1, 0]]).all()


def test_bits_can_also_have_two_logits_each():
    assert (choose("categorical", spaces.MultiBinary(2), [0.0, 1, 3, 2], deterministic=True) == [1, 0]).all()


def test_fixed_heads_never_sample():
    assert (choose("fixed", THREE, [0.0, 0.1, 0]) == 1).all()
    assert (choose("fixed", spaces.Box(-1, 1, (2, 1)), [0.25, -3]) == [[0.25], [-1]]).all()


def test_gaussian_noise_is_fresh_for_each_part_and_step():
    options = {"std": np.array([0.5, 3], np.float32), "clip_mean": 2.0}
    actions, later = (choose("gaussian", WIDE, [1.0, -7], step=step, **options) for step in (0, 1))
    assert_follows(actions[:, 0], stats.norm(1, 0.5))
    assert_follows(actions[:, 1], stats.norm(-2, 3))
    assert abs(np.corrcoef(actions.T, later.T) - np.eye(4)).max() < 0.03


def test_spread_limits_its_log_deviation_and_squashes_after_the_noise():
    assert_follows(choose("spread", WIDE, [0.0, 0, 0, 9])[:, 1], stats.norm(0, np.exp(2)))
    squashed = choose("spread", spaces.Box(0, 4, (1,)), [0.3, -1], squash=True)
    assert_follows(np.arctanh(squashed[:, 0] / 2 - 1), stats.norm(0.3, np.exp(-1)))


def test_gsde_holds_one_matrix_for_the_episode():
    std, latent = np.array([[1, 2], [0.5, 0], [2, 1]], np.float32), [1.0, -2, 0.5]
    noise = choose("sde", WIDE, [0.0, 0], latent=latent, std=std)
    for part in range(2):
        assert_follows(noise[:, part], stats.norm(0, np.linalg.norm(latent * std[:, part])))
    np.testing.assert_array_equal(
        choose("sde", WIDE, [0.0, 0], latent=[2.0, -4, 1], step=9, std=std), 2 * noise
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_squashing_scales_to_the_bounds_and_reaches_them(dtype):
    low, high = np.array([-2, 0, 1], dtype), np.array([2, 5, 3], dtype)
    actions = choose("fixed", spaces.Box(low, high, dtype=dtype), [-30, 0.7, 30], squash=True)[0]
    assert actions.tolist() == [-2, pytest.approx(5 * special.expit(1.4), rel=3e-7), 3]


def test_uniform_samples_a_box_as_gymnasium_does_even_when_deterministic():
    space = spaces.Box(np.array([-1, 2, -np.inf, -np.inf], "f"), np.array([3, np.inf, 5, np.inf], "f"))
    space.seed(0)
    ours, theirs = (
        choose("uniform", space, [], deterministic=True),
        np.array([space.sample() for _ in range(3000)]),
    )
    assert stats.ks_2samp(ours, theirs).pvalue.min() > 1e-4


def test_uniform_covers_whole_numbers_and_the_widest_bounds():
    assert_odds(choose("uniform", spaces.Box(-1, 2, (1,), np.int8), [])[:, 0] + 1, [1, 1, 1, 1])
    assert_odds(choose("uniform", spaces.Discrete(4), [], masks=[False, True, True, False]), [0, 1, 1, 0])
    for dtype, most in [(np.float64, np.finfo(float).max), (np.int64, 2**63 - 1)]:
        assert_follows(
            choose("uniform", spaces.Box(-most, most, (1,), dtype), [])[:, 0] / most, stats.uniform(-1, 2)
        )


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("kind", "space"),
    [
        ("categorical", spaces.Discrete(2)),
        ("greedy", spaces.Discrete(2)),
        ("bernoulli", spaces.MultiBinary(2)),
        ("gaussian", spaces.Box(1, 2, (2,))),
        ("spread", spaces.Box(1, 2, (1,))),
    ],
)
def test_only_rows_that_are_not_finite_are_unusable(kind, space, bad, deterministic):
    outputs, head = np.zeros((70, 2), np.float32), Head(kind, Space.of(space), np.ones(2, np.float32))
    outputs[[3, 69], 0] = bad
    actions, unusable = PackedPolicy((), head, 2, deterministic).act(outputs, None, SEEDS[:70], SEEDS[:70])
    assert np.flatnonzero(unusable).tolist() == [3, 69]
    assert space.contains(actions[3])


@pytest.mark.parametrize(
    ("kind", "space", "options", "message"),
    [
        ("categorical", THREE, {}, "needs 3 outputs, not 2"),
        ("gaussian", WIDE, {}, "Deviations of shape"),
        ("sde", WIDE, {"std": np.ones((2, 3)), "latent": [1, 2, 3]}, "Deviations of shape"),
        ("gaussian", THREE, {}, "cannot choose from"),
        ("greedy", spaces.Discrete(2), {"masks": [True]}, "masks of 2 choices"),
    ],
)
def test_what_does_not_fit_is_refused(kind, space, options, message):
    with pytest.raises(ValueError, match=message):
        choose(kind, space, [0.0, 0], **options)
