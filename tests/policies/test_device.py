"""What can be known of --device cuda without a GPU."""

import os
import subprocess
import sys

import pytest
import torch

from tests.commands import ROOT


@pytest.mark.skipif(
    not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot have a device written in Python",
)
def test_every_torch_runtime_on_a_stand_in_device():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/policies/on_device.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_script_for_real_gpus_fails_without_one():
    env = os.environ | {"PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([ROOT / "scripts/test-cuda"], env=env, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("There is no GPU to test")
