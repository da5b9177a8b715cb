"""Writes format_0001/: python -m tests.migration.write_format_0001 CHECKOUT_OF_c80377c"""

from tests.migration.recording import interrupt, record_format, submit

MUON = {"model": "mlp", "optimizer": "muon", "epochs": 2, "train_size": 1024}
SCHEDULED = MUON | {"optimizer": "adamw", "schedule": "cosine", "warmup_epochs": 1}
FINISHED = {
    "muon": MUON,
    "muon's second seed": MUON | {"seed": 1},
    "scheduled": SCHEDULED,
    "diverged": MUON | {"optimizer": "sgd", "hyperparameters": {"lr": 1e38}},
    "one epoch": {"model": "logreg", "optimizer": "adam", "epochs": 1, "label": "première"},
}
# Small batches make these last long enough to be interrupted.
SLOW = {"model": "logreg", "batch_size": 16}
RUNNING = SLOW | {"optimizer": "nadam", "epochs": 16, "schedule": "linear", "priority": 1}
STUDY = SLOW | {
    "optimizers": ["adam", "momentum"],
    "epochs": 6,
    "trials": 4,
    "seeds": 2,
    "halving": True,
}


def work_until_killed(cluster):
    """The requests by name, and the losses that the interrupted job should end with."""
    worker = cluster.worker(checkpoint_seconds=0)
    requests = {}
    for name, fields in FINISHED.items():
        requests[name] = submit(cluster, "/jobs", fields, "job-key" if name == "muon" else None)
        cluster.wait_for(requests[name]["path"])
    unfinished, losses = interrupt(cluster, worker, STUDY, RUNNING, ended=3)
    return requests | unfinished, losses


if __name__ == "__main__":
    record_format("0001", work_until_killed)
