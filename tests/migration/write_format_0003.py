"""Writes format_0003/: python -m tests.migration.write_format_0003 CHECKOUT_OF_08f76a9"""

from tests.migration.recording import interrupt, record_format, submit

SMALL = {"model": "logreg", "train_size": 1024, "epochs": 2, "seeds": 3}
NARROW = {"name": "adam", "label": "narrow", "ranges": {"lr": [1e-6, 1e-5]}}
UNLUCKY = {"name": "fragile", "hyperparameters": {"lr": 1e-3, "momentum": 0.5}}
SEARCHED = {"betas.0": {"low": 0.5, "high": 0.99, "scale": "log1m"}, "eps": {"choices": [1e-8, 1]}}
FINISHED = {
    "tuned": SMALL | {"optimizers": ["adam", "fragile"], "trials": 4},
    "edge": SMALL | {"optimizers": ["adam", NARROW], "trials": 4},
    "suite": SMALL
    | {"optimizers": ["adam"], "problems": [{}, {"batch_size": 64}], "ranges": SEARCHED}
    | {"trials": 4, "seeds": 2, "halving": True, "tuning": "once"},
    "failures": SMALL | {"optimizers": ["sgd", UNLUCKY], "trials": 0, "seeds": 6},
}
SLOW = {"model": "logreg", "batch_size": 16}  # long enough to be interrupted
RUNNING = SLOW | {"optimizer": "fragile", "hyperparameters": {"momentum": 0.9}}
RUNNING |= {"epochs": 16, "priority": 1}
STUDY = SLOW | {"optimizers": ["adam", "momentum"], "epochs": 6, "trials": 4, "seeds": 2}


def work_until_killed(cluster):
    worker = cluster.worker(checkpoint_seconds=0)
    requests = {}
    for name, fields in FINISHED.items():
        requests[name] = submit(cluster, "/studies", fields, f"{name}-key")
        cluster.wait_for(requests[name]["path"])
    path, body, headers = requests["suite"]["path"], {"seeds": 3}, {"Idempotency-Key": "more"}
    cluster.http.post(f"{path}/extend", json=body, headers=headers).raise_for_status()
    cluster.wait_for(path)
    requests["extension"] = {"path": f"{path}/extend", "body": body, "headers": headers}
    unfinished, losses = interrupt(cluster, worker, STUDY | {"halving": True}, RUNNING, ended=5)
    return requests | unfinished, losses


if __name__ == "__main__":
    record_format("0003", work_until_killed, plugins="stored_plugin")
