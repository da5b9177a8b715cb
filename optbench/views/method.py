"""A paragraph that says how a study was run, for a paper's section on method."""

from collections.abc import Iterator, Sequence

from optbench.schema.measures import METRICS
from optbench.schema.typed import assignments, literal, span
from optbench.views import claims, names
from optbench.views.names import Defaults
from optbench.views.wording import Json, count, listed

MAX_DESCRIBED_ENTRIES = 12
SOFTWARE = {
    "optbench": "optbench",
    "code": "code",
    "python": "Python",
    "torch": "PyTorch",
    "numpy": "NumPy",
    "numba": "Numba",
    "cuda": "CUDA",
    "cudnn": "cuDNN",
}


def describe_method(study: Json, environments: Sequence[Json], defaults: Defaults) -> str:
    """Describe a study, with the versions and hardware that its jobs recorded."""
    tables = study["problems"] or [study]
    entries = count(len(study["entries"]), "entry", "entries")
    trained = "; ".join(map(names.problem, tables))
    if sweep := study["sweep"]:
        values = listed(map(literal, sweep["values"]))
        trained = f"{names.problem(tables[0])}, and sweeping {sweep['field']} over {values}"
        trained += ", with its own tuning at each" if study["trials"] else ""
    parts = [
        f"We compared {entries} with optbench, training {trained}.",
        _entries(study, defaults),
        *_tuning(study, tables),
        *_statistics(study, tables),
        *_runs(study, environments),
    ]
    return " ".join(parts)


def _entries(study: Json, defaults: Defaults) -> str:
    if len(study["entries"]) > MAX_DESCRIBED_ENTRIES:
        return "The entries' settings and searched ranges are in ranking.csv."
    spans = [{path: span(each) for path, each in e["ranges"].items()} for e in study["entries"]]
    is_thorough = study["tune"] == "thorough"
    shared = {
        p: r for p, r in spans[0].items() if is_thorough and all(s.get(p) == r for s in spans)
    }
    described = []
    for entry, own in zip(study["entries"], spans, strict=True):
        searched = {path: each for path, each in own.items() if path not in shared}
        tuned = {*own, *(path.partition(".")[0] for path in own)}
        fixed = {k: v for k, v in names.settings(entry, defaults).items() if k not in tuned}
        details = [
            names.hidden_optimizer(entry),
            entry["precision"],
            assignments(fixed),
            searched and f"searching {assignments(searched)}",
        ]
        described.append(f"{entry['name']} ({', '.join(str(each) for each in details if each)})")
    text = f"The entries were {listed(described)}, with other settings at their defaults."
    ranges = [{e["name"]: e["ranges"] for e in table["entries"]} for table in study["problems"]]
    where = " on the first problem" if ranges[1:] != ranges[:-1] else ""
    return text + (f" All of them also searched {assignments(shared)}{where}." if shared else "")


def _tuning(study: Json, tables: Sequence[Json]) -> Iterator[str]:
    seeds, first = study["seeds"], study["request"]["seed"] + 1
    last = f" to {first + seeds - 1}" if seeds > 1 else ""
    fresh = f"{count(seeds, 'seed')} ({first}{last})"
    if not any(entry["ranges"] for entry in study["entries"]):
        yield f"Nothing was tuned, and each entry ran on {fresh}."
        return
    goal = _measure(tables, "objective")
    search = f"{count(study['trials'], 'trial')} from a scrambled Halton sequence"
    if study["trials"] > study["spread"]:
        search = (
            f"{count(study['trials'], 'trial')} ({study['spread']:,} from a scrambled Halton "
            "sequence, and the rest in rounds around the best so far, or beyond it at an edge)"
        )
    if study["tune"] == "thorough":
        search = (
            f"{count(study['trials'], 'trial')} ({study['spread']:,} spread over the rates, and "
            "the rest in rounds that each vary one setting around the best so far)"
        )
        yield claims.what_was_tuned(study["entries"])
    if any(table["rungs"][1:] for table in tables):
        search += ", with successive halving"
    if study["tuning"] == "once":
        yield (
            f"Each tuned entry had one search of {search}. The trial with the best final {goal} "
            f"was then trained afresh on {fresh}, so the results compare those settings, and leave "
            "out the luck of the search."
        )
    else:
        yield (
            f"For each of {fresh}, each tuned entry had its own search of {search}, on a separate "
            f"seed. The trial with the best final {goal} was then trained afresh, so the intervals "
            "cover the luck of both the search and the training."
        )


def _statistics(study: Json, tables: Sequence[Json]) -> Iterator[str]:
    yield f"Entries are ranked by {_measure(tables, 'rank_by')}, and test data chose nothing."
    if study["problems"]:
        yield "The overall rank is by the mean over the problems of the share of the best result."
    if study["seeds"] > 1:
        yield (
            "Results are means over the seeds with Student's 95% intervals. Pairs are compared "
            "seed by seed, in intervals that allow for the other pairs."
        )
    if estimate := tables[0]["speedup_from"]:
        yield (
            f"An entry's speed-up is the steps of the baseline, {study['baseline']}, over its own, "
            f"for the same result. {claims.ESTIMATES[estimate]} Its interval holds the ratios that "
            "a paired t-test over the seeds does not reject, allowing for the error of "
            "interpolating. Beyond the runs only a bound is given."
        )
    if study["sweep"] and study["sweep"]["field"] == "batch_size":
        yield (
            "The critical batch size c is fitted to steps = s × (1 + c / batch size), with a "
            "jackknife interval over the seeds."
        )
    if study["looks"] > 1:
        yield (
            f"The study was tested {study['looks']} times as it grew, this time at a level of "
            f"{100 * study['error_rate']:.2g}%, so that all the tests together stay within 5%."
        )


def _runs(study: Json, environments: Sequence[Json]) -> Iterator[str]:
    progress = study["progress"]
    if study["status"] in ("running", "cancelled"):
        state = "is still running" if study["status"] == "running" else "was cancelled"
        yield f"The study {state}, so that is its plan, and these results are partial."
    endings = [f"{n:,} {status}" for status, n in sorted(progress["by_status"].items()) if n]
    reused = f"; {progress['reused']:,} took the results of identical earlier runs"
    yield f"Its runs: {listed(endings)}{reused if progress['reused'] else ''}."
    if environments:
        machines = sorted(_hardware(each["hardware"]) for each in environments)
        yield f"They ran on {listed(dict.fromkeys(machines))}."
        software = sorted({_software(each["versions"]) for each in environments})
        yield f"The software was {'; or '.join(software)}."
    if any(each["emulated"] for each in environments):
        yield "16-bit arithmetic was emulated in some runs, whose times are left out."


def _hardware(hardware: Json) -> str:
    threads = f" ({count(hardware['threads'], 'thread')} each)"
    return f"{hardware['name']}{threads if hardware['device'] == 'cpu' else ''}"


def _software(versions: Json) -> str:
    known = [name for name in SOFTWARE if name in versions]
    ordered = dict.fromkeys([*known, *versions])
    return ", ".join(f"{SOFTWARE.get(name, name)} {versions[name]}" for name in ordered)


def _measure(tables: Sequence[Json], field: str) -> str:
    labels = dict.fromkeys(METRICS[table[field]].label for table in tables)
    return " or ".join(labels) + (" (whichever the problem has)" if len(labels) > 1 else "")
