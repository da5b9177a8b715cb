"""How often a study ranks an optimizer apart from its twin, and how often it finds a real gap.

python -m benchmarks.twins surface     # simulated from measured accuracies
python -m benchmarks.twins budgets     # the same, for other numbers of trials and rounds
python -m benchmarks.twins thorough    # the same, for thorough searches
python -m benchmarks.twins looks       # the same, for studies that gain seeds
python -m benchmarks.twins real        # real studies, on the service at OPTBENCH_URL
"""

import argparse
import time

import numpy as np

from harness.simulated_searches import (
    OVERSHOOTS,
    THOROUGH,
    USUAL,
    Design,
    Entry,
    ever_apart,
    simulate_searches,
    simulated_study,
)
from optbench.client.connection import Connection

SHIFTS = (0.01, 0.1, 0.3, 1.25, 10, 100)  # of a twin's range
MORE = {
    "rmsprop": {"alpha": {"low": 0.9, "high": 0.999, "scale": "log1m"}, "eps": [1e-9, 1e-6]},
    "adamw": {"betas.0": {"low": 0.5, "high": 0.98, "scale": "log1m"}, "weight_decay": [1e-4, 1.0]},
    "lion": {"betas.0": {"low": 0.5, "high": 0.98, "scale": "log1m"}, "weight_decay": [1e-4, 1.0]},
    "sgd": {"momentum": {"low": 0.1, "high": 0.9, "scale": "log1m"}, "weight_decay": [1e-6, 1e-2]},
}


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def surface(studies: int) -> None:
    designs = Design(), Design(seeds=10), Design(searched=3), Design(tuning="once")
    print("Ranked apart in percent (the gap in points), for", *designs, sep="\n")
    pairs = [[Entry(name), Entry(name, shift)] for name in OVERSHOOTS for shift in SHIFTS]
    pairs += [[Entry("adamw"), Entry("rmsprop")]]
    pairs += [[Entry("adamw"), Entry("rmsprop", handicap=points / 100)] for points in (1, 2, 4)]
    for pair in pairs:
        results = [simulate_searches(pair, design, studies) for design in designs]
        cells = (f"{100 * r.apart:.1f} ({100 * r.gap:.2f}), edge {r.at_edge:.1%}" for r in results)
        print_row(*pair, *cells)


def budgets(studies: int) -> None:
    print_row("rounds", "accuracy", "worst twin: apart", "gap", "at an edge")
    for rounds in (8,), (4, 2), (3, 2, 1), (4, 2, 2), (6, 2, 2, 2):
        twins = [[Entry(name), Entry(name, shift)] for name in OVERSHOOTS for shift in (0.01, 100)]
        apart, gap, edge, accuracy = np.array(
            [simulate_searches(pair, Design(rounds=rounds), studies) for pair in twins]
        ).T
        worst = f"{apart.max():.1%}", f"{100 * abs(gap).max():.2f}", f"{edge.max():.1%}"
        print_row(rounds, f"{accuracy.mean():.2%}", *worst)


def thorough(studies: int) -> None:
    print_row("optimizer", "shift", "ranked apart", "gap", "at an edge")
    shares = []
    for name in OVERSHOOTS:
        for shift in SHIFTS:
            found = simulate_searches([Entry(name), Entry(name, shift)], THOROUGH, studies)
            shares.append(found.apart)
            gap = f"{100 * found.gap:.2f}"
            print_row(name, shift, f"{found.apart:.1%}", gap, f"{found.at_edge:.1%}")
    print(f"ranked apart in {np.mean(shares):.1%} of all")


def looks(studies: int) -> None:
    plans = [((5,), True), ((20,), True), ((5, 10, 15, 20), False), ((5, 10, 15, 20), True)]
    plans += [((10,), True), ((5, 10), True)]
    print_row("pair", "gap", *plans)
    pairs = [[Entry(name), Entry(name, shift)] for name in OVERSHOOTS for shift in (1.25, 100)]
    pairs += [[Entry("adamw"), Entry("rmsprop", handicap=points / 100)] for points in (0, 1, 2)]
    for pair in pairs:
        scores = [simulated_study(pair, Design(seeds=20), n)[0] for n in range(studies)]
        shares = (np.mean([ever_apart(each, *plan) for each in scores]) for plan in plans)
        gap = np.subtract(*np.mean(scores, (0, 2)))
        print_row(pair, f"{100 * gap:.2f}", *(f"{share:.1%}" for share in shares))


def real(
    first: int, studies: int, searched: int, optimizer: str, rival: str | None, shift: float
) -> None:
    def contender(name: str, factor: float) -> dict:
        low, high = (factor * end for end in USUAL[name])
        ranges = {"lr": {"low": low, "high": high, "open": True}}
        more = MORE[name] if searched == 3 else {}
        return {"name": name, "label": f"{name} {factor}", "ranges": ranges | more}

    second = contender(rival, 1) if rival else contender(optimizer, shift)
    request = {"dataset": "mnist-mini", "train_size": 1024, "epochs": 4}
    request["optimizers"] = [contender(optimizer, 1), second]
    apart, undecided, gaps = 0, 0, []
    with Connection() as service:
        for number in range(first, first + studies):
            study = service.submit("/studies", request | {"seed": 100 * number}, None)
            while study["status"] == "running":
                time.sleep(0.2)
                study = service.get(f"/studies/{study['id']}")
            apart += study["pairs"][0]["distinguishable"]
            undecided += any(entry["untuned"] for entry in study["entries"])
            means = {entry["name"]: entry["val_accuracy"]["mean"] for entry in study["entries"]}
            gaps.append(np.subtract(*(means[each["label"]] for each in request["optimizers"])))
    print(f"ranked apart in {apart} of {studies}; the mean gap is {100 * np.mean(gaps):.2f} points")
    print(f"an entry ended at an edge in {undecided}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["surface", "budgets", "thorough", "looks", "real"])
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--first", type=int, default=0, help="the first study's number")
    parser.add_argument("--searched", type=int, choices=[1, 3], default=1)
    parser.add_argument("--optimizer", choices=MORE, default="rmsprop")
    parser.add_argument("--rival", choices=MORE, help="in place of the twin")
    parser.add_argument("--shift", type=float, default=100, help="of the twin's range")
    given = parser.parse_args()
    if given.kind != "real":
        kinds = {"surface": surface, "budgets": budgets, "thorough": thorough, "looks": looks}
        kinds[given.kind](given.studies)
    else:
        real(given.first, given.studies, given.searched, given.optimizer, given.rival, given.shift)
