"""The lines of Python that make an entry's optimizer and schedule in a user's own loop."""

from optbench.schema.job import RECIPE, JobSpec
from optbench.views.wording import Json

IN_THE_LOOP = "Give your own run's steps, and call scheduler.step() after each optimizer.step()."


def best_entry(ranked: Json) -> Json | None:
    """Pick the best entry whose code is still at hand, if any has a rank."""
    return next((e for e in ranked["entries"] if e["rank"] and not e["ran_at"]), None)


def build_keywords(entry: Json, epochs: int) -> Json:
    """Give the keywords with which `optimizer_and_scheduler` makes what an entry's jobs had."""
    names = (name for name in RECIPE if name not in ("optimizer", "precision"))
    keywords = {n: entry[n] for n in names if entry[n] != JobSpec.model_fields[n].default}
    keywords |= {"forward": entry["output_layer"]} if entry["output_layer"] else {}
    return keywords | ({"epochs": epochs} if entry["warmup_epochs"] else {})


def lines_from_study(study: Json, problem: int, url: str | None = None) -> list[str]:
    """Write the lines that fetch and build the best entry on one of a study's problems."""
    ranked = study["problems"][problem] if study["problems"] else study
    if not (entry := best_entry(ranked)):
        return []
    part = f".problems[{problem}]" if study["problems"] else ""
    return [
        "import optbench",
        f"with optbench.Client({repr(url) if url else ''}) as client:",
        f"    entry = client.study({study['id']}){part}.entry({entry['name']!r})",
        f"optimizer, scheduler = entry.build(model, steps={ranked['steps']})",
    ]


def lines_alone(ranked: Json) -> list[str]:
    """Write the lines that build the best entry without its study, if it is built in."""
    entry = best_entry(ranked)
    if not entry or not (entry["fingerprint"] or "revision ").startswith("revision "):
        return []
    keywords = {"steps": ranked["steps"]} | build_keywords(entry, ranked["epochs"])
    return [
        "from optim.registry.build import optimizer_and_scheduler",
        "optimizer, scheduler = optimizer_and_scheduler(",
        f"    {entry['optimizer']!r},",
        "    model,",
        *(f"    {name}={value!r}," for name, value in keywords.items()),
        ")",
    ]
