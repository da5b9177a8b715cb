"""A field that is declared in the schema alone appears in every interface."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import optbench

ROOT = Path(__file__).parents[2]
FIELDS = """
    wobble: float = setting(0.0, "Wobble", "How much", "recipe", searchable=True, ge=0, le=1)
    noise: float = setting(0.0, "Noise", "On the labels", "problem")
    l2: float = setting("""


def declare(path, before, text):
    source = path.read_text()
    assert source.count(before) == 1
    path.write_text(source.replace(before, text))


def test_new_fields_need_only_the_schema(tmp_path):
    copy = Path(shutil.copytree(Path(optbench.__file__).parent, tmp_path / "optbench"))
    declare(copy / "schema/job.py", "\n    l2: float = setting(", FIELDS)
    script = f"import sys; sys.path[:0] = {[str(tmp_path), str(ROOT)]}; import tests.schema.probe"
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert ran.returncode == 0, ran.stderr.decode()
    seen = json.loads(ran.stdout)

    assert seen.pop("boards") == [[0.5, [0.0]], [0.0, [0.3, 0.0]]]
    assert seen.pop("in the key") == []  # at their defaults, so that stored keys still match
    tried = seen.pop("tried")
    assert len(set(tried)) == len(tried) > 4 and all(0 <= value <= 1 for value in tried)
    assert min(tried) < 0.5  # the range is open, and accuracy falls with the value
    missing = [
        f"{word} in {place}"
        for place, (words, text) in seen.items()
        for word in words
        if word not in text
    ]
    assert not missing
