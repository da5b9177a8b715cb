"""A real worker runs a suite on a table's two targets and on a token file."""

import html
import json
import pickle
import re

import numpy as np

from harness.processes import Cluster

PROBLEMS = [
    {"dataset": "shop", "model_options": {"width": 16, "depth": 1}},
    {"dataset": "shop", "model": "logreg", "predict": "<b>price</b>"},
    {"dataset": "web", "model_options": {"width": 12, "context": 4}, "steps_per_epoch": 10},
]
STUDY = {"problems": PROBLEMS, "epochs": 5, "batch_size": 16, "trials": 0, "seeds": 2}
STUDY |= {"optimizers": ["adam", {"name": "adam", "lr_multipliers": {"*": 0}}]}
STUDY |= {"hyperparameters": {"lr": 0.03}}


def save_data(folder):
    (folder / "web").mkdir(parents=True)
    for name in ("train.bin", "val.bin"):
        (np.arange(2000, dtype=np.uint16) % 9).tofile(folder / "web" / name)
    (folder / "web/meta.pkl").write_bytes(pickle.dumps({"vocab_size": 9}))
    rows = (f"{n % 37};{n % 37 * 3},5;{'big' if n % 37 > 18 else 'small'}\n" for n in range(300))
    (folder / "shop.csv").write_text("size;<b>price</b>;kind\n" + "".join(rows))


def test_a_suite_ranks_tables_and_tokens(tmp_path):
    save_data(tmp_path / "mine")
    with Cluster(tmp_path, data_dir=tmp_path / "mine") as cluster:
        cluster.serve()
        study = cluster.run_study(**STUDY)[0]
        assert study["status"] == "succeeded", cluster.log
        objectives = [each["objective"] for each in study["problems"]]
        assert objectives == ["val_accuracy", "val_loss", "val_loss"]
        for problem in study["problems"]:
            best, frozen = problem["entries"]
            assert (best["name"], frozen["name"]) == ("adam", "adam lr_multipliers.*=0")
            assert frozen["findings"]
        tasks = sorted(board["task"] for board in cluster.get("/leaderboard")["boards"])
        assert tasks == ["classification", "language", "regression"]
        assert "depth=1:width=16" in cluster.http.get("/leaderboard?format=csv").text

        catalog = cluster.http.get("/ui/catalog").text
        assert "target of classification" in catalog and "<b>price" not in catalog

        form = cluster.http.get(f"/ui/new/study?like={study['id']}", follow_redirects=True).text
        again = json.loads(html.unescape(re.search("data-request='([^']*)'", form)[1]))
        rerun = cluster.run_study(**again)[0]
        assert rerun["progress"]["reused"] == 12

        traced = cluster.run_study(**STUDY | {"trace_every": 5, "seeds": 1})[0]
        assert traced["progress"]["reused"] == 0
