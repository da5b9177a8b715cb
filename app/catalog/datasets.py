"""Lists the data sets of every kind, and finds one by its name."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from app.catalog.info import STANDARD_DATASETS, ProblemError, legible
from app.catalog.kinds import DataKind, builtin, folders, plugin, tables, texts, tokens
from optbench.schema.catalog import DatasetInfo

KINDS: list[type[DataKind]] = [
    builtin.Idx,
    builtin.Cifar,
    builtin.MnistMini,
    folders.ImageFolder,
    plugin.PluginData,
    tables.TableFile,
    texts.TextFile,
    tokens.TokenFolder,
]
Plugins = Sequence[plugin.PluginData] | None  # None for those that this process has registered


def dataset_names(data_dir: Path, plugins: Plugins = None) -> list[str]:
    """List the data sets. Includes malformed folders, so that naming one explains the problem."""
    names = [*STANDARD_DATASETS, *(found.name for found in _all_datasets(data_dir, plugins))]
    return list(dict.fromkeys(names))


def describe_dataset(name: str, data_dir: Path, plugins: Plugins = None) -> DatasetInfo:
    try:
        return find_dataset(name, data_dir, plugins).describe()
    except ProblemError as error:
        raise ProblemError(legible(str(error))) from error


def find_dataset(name: str, data_dir: Path, plugins: Plugins = None) -> DataKind:
    """Return the data set with this name. Raises `ProblemError` if there is none, or several."""
    matches = [
        found
        for found in _all_datasets(data_dir, plugins)
        if found.name == name or (found.ignores_case and found.name.lower() == name.lower())
    ]
    if not matches:
        choices = ", ".join(dataset_names(data_dir, plugins))
        raise ProblemError(f"There is no data set {name!r} in {data_dir}; choose from {choices}.")
    if len(matches) > 1:
        own = next(found for found in matches if data_dir in found.path.parents)
        raise ProblemError(
            f"The {own.noun} {own.path} has the name of another data set, letter case aside. "
            f"Rename the {own.noun.split()[-1]}."
        )
    return matches[0]


def _all_datasets(data_dir: Path, plugins: Plugins) -> list[DataKind]:
    """Find the data sets of each kind, and drop those that lose their name, in any letter case."""
    datasets: list[DataKind] = []
    for kind in KINDS:
        datasets += (
            plugins if kind is plugin.PluginData and plugins is not None else kind.find(data_dir)
        )
    by_name = defaultdict(list)
    for found in datasets:
        by_name[found.name.lower()].append(found)

    def keeps_name(found: DataKind) -> bool:
        rivals = by_name[found.name.lower()]
        if len(rivals) == 1 or found.is_certain():
            return True
        if any(rival.is_certain() for rival in rivals):
            return False
        return found.priority() == max(rival.priority() for rival in rivals)

    return list(filter(keeps_name, datasets))
