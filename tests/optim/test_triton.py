"""The CUDA back end without a GPU: Triton's interpreter against the oracles."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

FOLDER = Path(__file__).parent


@pytest.mark.parametrize(
    ("files", "only"),
    [
        ("golden arithmetic protocols own_rules means peers", ""),
        ("layouts lifecycle capture", ""),
        ("state_bits", "interpreter"),
    ],
    ids=["rules", "situations", "widths"],
)
def test_in_the_interpreter(files, only):
    paths = [FOLDER / f"test_{name}.py" for name in files.split()]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "-k", only, *paths],
        env=os.environ | {"TRITON_INTERPRET": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        cwd=FOLDER.parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-5000:]
