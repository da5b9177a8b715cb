"""The time from a study's request to its verdict, beside Optuna driving the expert's script.

python -m benchmarks.tuning_speed [--epochs 5] [--seeds 5]     # needs `pip install optuna`

Both sides give each optimizer a search for each seed, in the catalog's range, and then train its
winner afresh. Optuna's trials score only the validation set, and only when a pruner needs it.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from functools import partial
from statistics import fmean

import optuna
import torch
from optuna import pruners

from app.settings import load_settings
from benchmarks import expert
from benchmarks.throughput import run_study
from harness.processes import Cluster
from optim.registry import recipes

OPTIMIZERS = ["momentum", "adam", "nadam"]
PRUNERS = {
    "none": pruners.NopPruner,
    "median": pruners.MedianPruner,
    "halving": partial(pruners.SuccessiveHalvingPruner, min_resource=1, reduction_factor=3),
}
# Trials, pruner and threads in each process. TPE begins after four trials, not its usual ten.
ARRANGEMENTS = [(8, "none", 1), (8, "halving", 1), (6, "halving", 1), (4, "halving", 1)]
SLOWER_ARRANGEMENTS = [(8, "median", 1), (12, "halving", 1), (8, "halving", 2)]
STUDIES = [
    {},
    {"trials": 6, "spread": 4, "halving": True},
    {"trials": 4, "spread": 2, "halving": True},
]
data = None  # of each process


def warm_up(dataset, threads, ready):
    global data
    torch.set_num_threads(threads)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with tempfile.TemporaryDirectory() as cache:
        data = expert.load(dataset, "mlp", load_settings().data, cache)
    for name in OPTIMIZERS:
        expert.Trial(data, "mlp", name, {"lr": 1e-3}).train_epoch()
    ready.wait()


def tune_and_repeat(trials, pruner, epochs, optimizer, seed):
    """The validation accuracy of the search's winner, on a fresh seed."""

    def objective(trial):
        rate = trial.suggest_float("lr", *recipes()[optimizer].ranges["lr"], log=True)
        run = expert.Trial(data, "mlp", optimizer, {"lr": rate}, seed=seed + 1_000_000)
        for epoch in range(1, epochs):
            run.train_epoch()
            if pruner != "none":
                trial.report(run.score(*data.validation)[1], epoch)
                if trial.should_prune():
                    raise optuna.TrialPruned
        run.train_epoch()
        return run.score(*data.validation)[1]

    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=4)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=PRUNERS[pruner]())
    study.optimize(objective, n_trials=trials)
    run = expert.Trial(data, "mlp", optimizer, study.best_params, seed=seed)
    for _ in range(epochs):
        run.train_epoch()
    run.score(*data.test)
    return run.score(*data.validation)[1]


def time_optuna(given, trials, pruner, threads):
    context, processes = multiprocessing.get_context("spawn"), max(1, os.cpu_count() // threads)
    ready = context.Barrier(processes + 1)
    searches = [(name, seed) for seed in range(1, given.seeds + 1) for name in OPTIMIZERS]
    with context.Pool(processes, warm_up, (given.dataset, threads, ready)) as pool:
        ready.wait()
        start = time.perf_counter()
        scores = pool.starmap(partial(tune_and_repeat, trials, pruner, given.epochs), searches, 1)
        return time.perf_counter() - start, fmean(scores)


def time_optbench(given):
    request = {"dataset": given.dataset, "optimizers": OPTIMIZERS, "epochs": given.epochs}
    with (
        tempfile.TemporaryDirectory() as home,
        Cluster(home, data_dir=load_settings().data) as cluster,
    ):
        cluster.serve(workers=os.cpu_count())
        cluster.wait_for_workers(os.cpu_count())
        run_study(cluster, request | {"epochs": 1, "trials": 2, "seeds": 2})
        for fields in STUDIES:
            seconds, jobs = run_study(cluster, request | {"seeds": given.seeds} | fields)
            entries = cluster.get(f"/studies/{jobs[0]['study_id']}")["entries"]
            yield fields, seconds, fmean(entry["val_accuracy"]["mean"] for entry in entries)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="mnist")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--all", action="store_true", help="also Optuna's slower arrangements")
    given = parser.parse_args()
    for fields, seconds, accuracy in time_optbench(given):
        print(f"optbench {fields}: {seconds:.1f} s, {accuracy:.2%}", flush=True)
    for arrangement in ARRANGEMENTS + (SLOWER_ARRANGEMENTS if given.all else []):
        seconds, accuracy = time_optuna(given, *arrangement)
        print(f"Optuna {arrangement}: {seconds:.1f} s, {accuracy:.2%}", flush=True)


if __name__ == "__main__":
    main()
