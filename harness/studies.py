"""Scripted studies, whose accuracies peak at each optimizer's best rate."""

import math
import random

from optbench.schema.measures import Epoch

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


def text_loss(spec, steps):
    """A power law in which lion needs half the steps, and whose best rate falls with the width."""
    settings, width = spec["hyperparameters"], spec["model_options"].get("width", 48)
    best = BEST.get(spec["optimizer"], BEST["adam"])[0] * 48 / width
    steps *= (2 if spec["optimizer"] == "lion" else 1) / (1 + 64 / spec["batch_size"])
    noise = random.Random(f"{spec['optimizer']}{spec['seed']}{spec['epochs']}").gauss(0, 0.001)
    misses = [
        3 * math.log10(settings["lr"] / best),
        math.log10(spec["lr_multipliers"].get("embedding", 1) / 6),
        math.log10((1 - settings.get("betas", [0, 0.98])[1]) / 0.02),
    ]
    return 1.5 + 2 * steps**-0.3 + noise + 0.02 * sum(miss**2 for miss in misses)


def run_on_text(api, request, loss=text_loss):
    """Run a study of gpt-mini, in which each of lion's steps takes half as long again."""

    def work(job):
        spec, epochs = job["spec"], []
        for number in range(1, spec["epochs"] + 1):
            value = loss(spec, number * spec["steps_per_epoch"])
            losses = dict.fromkeys(("train_loss", "val_loss", "test_loss"), value)
            seconds = 1.5 if spec["optimizer"] == "lion" else 1
            epochs.append(Epoch(epoch=number, seconds=seconds, **losses))
        where = {"task": "language", "objective": "val_loss", "classes": 65, "initial_loss": 4.2}
        return api.finish(
            job["id"], epochs=epochs, steps_per_epoch=spec["steps_per_epoch"], **where
        )

    return run(api, {"dataset": "shakespeare", "optimizers": ["adam", "lion"]} | request, work=work)
