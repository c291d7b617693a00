"""What a run says of compiling: in the plan, with each batch, and at its end."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from farm.compiler.advice import with_advice
from farm.envs.backends import Fallback
from farm.jobs.episodes.plan import describe_plan
from farm.rollout.provenance import Provenance, describe_compilation
from tests import in_process

SHOP = "shop.py, line 4: an index out of range"


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.none() | st.builds(Fallback, st.integers(0, 99), st.integers(1, 99), st.text(), st.booleans()),
    st.booleans(),
)
def test_a_batchs_text_reads_back(fallback, drew_globally):
    provenance = Provenance("compiled", "CompiledLoop", fallback, drew_globally)
    assert Provenance.read(str(provenance)) == provenance


@pytest.mark.parametrize(
    ("episodes", "said"),
    [
        ({"": 5, "gymnasium/KernelActor": 5}, ""),
        ({"gymnasium/A": 10, "compiling/B": 90}, "90% of the episodes; none fell back to Python"),
        ({f"compiling/B: 7 of 7 in Python: {SHOP}": 7}, f"no: {SHOP}"),
        (
            {f"compiled/B: 1 of 10 in Python: {SHOP}": 10, "compiled/B": 9990},
            f"99.99% of the episodes; 0.01% fell back to Python: {SHOP}",
        ),
    ],
)
def test_the_share_that_was_compiled(episodes, said):
    assert describe_compilation(episodes) == said


@pytest.mark.parametrize(
    ("obstacle", "advice"),
    [
        ("pandas.DataFrame.iloc, which the compiler does not have", "NumPy arrays in the constructor"),
        ("numpy.fft.fft, which the compiler does not have", "write it out with loops"),
        ("board.slide, which has a cache whose keys are not plain numbers", "Remove its cache"),
        ("something unforeseen", "simpler operations"),
    ],
)
def test_an_obstacle_comes_with_one_piece_of_advice(obstacle, advice):
    text = with_advice(obstacle)
    assert text.startswith(obstacle) and advice in text and with_advice(text) == text


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "if the run proves long enough to gain from it"),
        ({"episode_timeout": 5}, "no, since the environment is timed by --episode-timeout"),
        ({"engine": "gymnasium"}, None),
    ],
)
def test_the_plan_says_whether_auto_may_compile(options, said):
    spec = in_process.play("random", "FrozenLake-v1", verify=None, **options).spec
    assert dict(describe_plan([spec], 4, 0, None).facts).get("Compiled") == said
