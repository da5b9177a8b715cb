"""Damaged and oversized logs get an answer or a reason, within a cap on time and memory."""

import json
import os
import random
import subprocess
import sys

import pytest

import optbench
from app.logs.table import LogError
from tests.findings.test_files import SAME_RUN
from tests.findings.test_printed import WRITERS, printed

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SEEDS = [text for text in SAME_RUN.values() if isinstance(text, str)]
SEEDS += [printed(line) for line in WRITERS.values()]
PIECES = [
    "nan",
    "-",
    "1e308",
    "0",
    "\n",
    "\r",
    ",",
    ":",
    "/",
    " ",
    "9" * 30,
    "{",
    '"',
    "٣",
    "²",
    "%",
]
# Each of these is repeated to 40 KB, in each place where a reader could go back over it.
LONG = """
import resource, optbench
from optbench.errors import OptbenchError
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
places = ["epoch,loss\\n1,@x\\n2,@x", "Epoch 1 loss: @x\\nEpoch 2 loss: @", "@",
          '{"loss": "@"}\\n' * 2, "Epoch 1/2\\n1s - loss: 1 @", "loss,@\\n1,2", "s:1 trl:@"]
for piece in "1", " ", "1,", "1 m", "a ", "loss ", "━", "[", "1:", "- ", "\\n", "1%|":
    for place in places:
        try:
            optbench.diagnose(place.replace("@", piece * (40_000 // len(piece))).encode())
        except ValueError as error:
            assert isinstance(error, OptbenchError)
"""


def damaged(chance):
    text = chance.choice(SEEDS)
    for _ in range(chance.randint(1, 6)):
        start = chance.randrange(len(text) + 1)
        piece = chance.choice([*PIECES, text[: chance.randrange(200)], chance.choice(SEEDS)[:150]])
        text = text[:start] + piece + text[start + chance.choice([0, 1, 5, 60, 5000]) :]
    return text.encode()


def test_a_damaged_log_gets_an_answer_or_a_reason():
    chance = random.Random(0)
    for _ in range(500):
        try:
            log = optbench.diagnose(damaged(chance))
        except LogError as error:
            assert str(error)
        else:
            json.dumps(log.model_dump(mode="json"), allow_nan=False)
            assert log.unchecked.keys() == {name for name, was in log.checked.items() if not was}


def test_no_long_cell_or_line_stalls_a_reader():
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, "-c", LONG], check=True, env=one_thread)


@pytest.mark.parametrize("delimiter", [",", "\t", " "])
def test_too_many_columns_are_refused(delimiter):
    rows = [["loss", *(f"c{n}" for n in range(20_000))], *[["1"] * 20_001] * 3]
    with pytest.raises(LogError, match="over 10,000 columns"):
        optbench.diagnose("\n".join(map(delimiter.join, rows)).encode())


def test_a_table_that_is_no_log_is_refused():
    rows = "".join(f"2030-01-{day:02},north,{100 + 7 * day}\n" for day in range(1, 20))
    with pytest.raises(LogError, match="no column holds a loss"):
        optbench.diagnose(f"date,region,cost\n{rows}".encode())
