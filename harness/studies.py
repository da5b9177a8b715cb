"""Scripted studies, whose accuracies peak at each optimizer's best rate."""

import math
import random

STUDY = {
    "dataset": "mnist-mini",
    "optimizers": ["adam", "sgd"],
    "epochs": 3,
    "trials": 4,
    "seeds": 3,
}
BEST = {"adam": (2e-3, 0.97), "sgd": (0.1, 0.90), "lion": (3e-4, 0.80)}


def accuracy(spec):
    rate, peak = BEST[spec["optimizer"]]
    noise = random.Random(f"{spec['optimizer']}{spec['seed']}").gauss(0, 0.002)
    return peak - 0.02 * abs(math.log10(spec["hyperparameters"]["lr"] / rate)) + noise


def play(api, study_id, *, order=0, work=None):
    """Run a study's jobs in a shuffled order, as their tickets appear. `work` may end one first."""
    shuffler = random.Random(order)
    while queued := api.get("/jobs", study=study_id, status="queued", limit=1000)["jobs"]:
        job = shuffler.choice([job for job in queued[-8:] if api.row(job["id"]).ticket])
        if not (work and work(job)):
            api.finish(job["id"], accuracy(job["spec"]))
    return api.get(f"/studies/{study_id}")


def run(api, request, **how):
    return play(api, api.post("/studies", STUDY | request)["id"], **how)


def trials_of(api, study, entry):
    return [t for t in api.get(f"/studies/{study['id']}/trials")["trials"] if t["entry"] == entry]


def ranks(ranked):
    return [(entry["name"], entry["rank"]) for entry in ranked["entries"]]
