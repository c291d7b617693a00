import subprocess
import sys

import pytest

from farm.cli.games import best_response as command
from tests.commands import ROOT, refusal


@pytest.mark.parametrize(
    ("words", "tags"),
    [
        ("my/rollout 5 --ep-strs 0 100 latest --seed 3", ("0", "100", "latest")),
        ("--ep-strs 0 best my/rollout 5", ("0", "best")),
        ("--ep-strs 0 --ep-strs 1 --json my/rollout 5", ("0", "1")),
    ],
)
def test_ep_strs_takes_any_number_of_tags(words, tags):
    flags = command.make_context("best-response", words.split()).params
    assert (flags["ep_strs"], str(flags["dir"]), flags["updates"]) == (tags, "my/rollout", 5)


def test_selfplay_never_writes_over_a_rollout(tmp_path):
    (tmp_path / "mine" / "saved_models").mkdir(parents=True)
    config = ROOT / "configs" / "economy-small.yaml"
    message = refusal("selfplay", "--config", config, "--out", "mine", "--workers", 1, cwd=tmp_path)
    assert "already holds saved_models" in message


def test_the_collector_imports_no_torch():
    code = "import sys, farm.jobs.best_response.job, farm.jobs.selfplay.job; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
