"""Scripted runs of a language model, which has losses and no accuracy."""

import math

from harness.scripted import curve

LANGUAGE = {"task": "language", "objective": "val_loss", "classes": 65, "steps_per_epoch": 30}


def loss_curve(loss, count):
    """Healthy epochs whose validation loss falls to `loss`."""
    epochs = curve(0.9, count)
    for epoch in epochs:
        epoch.val_accuracy = epoch.test_accuracy = None
        epoch.val_loss = loss * (1 + 0.1 * (count - epoch.epoch) / count)
        epoch.train_loss, epoch.test_loss = 0.95 * epoch.val_loss, 1.05 * epoch.val_loss
    return epochs


def finish_at(api, job_id, loss, **where):
    """Where `loss` is None, the job diverges."""
    job = api.row(job_id)
    epochs = loss and loss_curve(loss, job.stop_after or job.spec["epochs"])
    return api.finish(job_id, epochs=epochs, diverged=loss is None, **LANGUAGE | where)


def play_losses(api, study_id):
    """adam ends near 1.9 and muon with it, and sgd near 2.5. Rates above 0.3 diverge."""
    while queued := api.get("/jobs", study=study_id, status="queued")["jobs"]:
        spec = queued[-1]["spec"]
        level, swing = {"adam": (1.9, 1), "muon": (1.901, -1), "sgd": (2.5, 1)}[spec["optimizer"]]
        rate = spec["hyperparameters"]["lr"]
        loss = level + 0.002 * swing * (-1) ** spec["seed"] + 0.05 * abs(math.log10(rate) + 2)
        finish_at(api, queued[-1]["id"], None if rate > 0.3 else loss)
    return study_id


def loss_study(api, optimizers=("sgd", "muon", "adam"), **fields):
    """A finished study, tuned over four rates of which 0.01 is the best."""
    body = {"dataset": "shakespeare", "optimizers": optimizers, "epochs": 3, "seeds": 4}
    tuning = {"trials": 4, "ranges": {"lr": {"choices": [0.0001, 0.001, 0.01, 1]}}}
    return play_losses(api, api.post("/studies", body | tuning | fields)["id"])
