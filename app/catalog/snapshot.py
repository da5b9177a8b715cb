"""The catalog: all that a job can name, as one value that a request keeps from start to end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from app.catalog import datasets, plugins
from app.catalog.info import own_task, task_name
from app.catalog.kinds.plugin import PluginData
from app.catalog.plugins import Key
from app.catalog.tables.targets import predicting
from optbench.schema.catalog import DatasetInfo, ModelInfo, ProblemInfo, TableInfo, TaskInfo
from optbench.schema.job import JobSpec
from optbench.schema.measures import OwnMetrics
from optim import registry


@dataclass(frozen=True)
class Catalog:
    """The built-in parts and the plug-ins. Only the data folder is read when it is asked about."""

    data_dir: Path
    optimizers: Mapping[str, registry.Recipe]
    models: Mapping[str, ModelInfo]
    tasks: Mapping[str, TaskInfo]
    plugin_datasets: Sequence[PluginData] = ()
    fingerprints: Mapping[Key, str] = field(default_factory=dict)  # as a worker would record them
    errors: Mapping[str, str] = field(default_factory=dict)  # why a module offers nothing
    outdated: frozenset[Key] = frozenset()  # shown as they last were, while they are imported again

    @classmethod
    def of_this_process(cls, data_dir: Path) -> Self:
        """Make the catalog of what is built in, and what has been registered in this process."""
        registered = registry.recipes(), plugins.models(), plugins.tasks()
        return cls(data_dir, *registered, PluginData.find(data_dir))

    @property
    def current_fingerprints(self) -> dict[Key, str]:
        return {key: code for key, code in self.fingerprints.items() if key not in self.outdated}

    def dataset_names(self) -> list[str]:
        return datasets.dataset_names(self.data_dir, self.plugin_datasets)

    def describe_dataset(self, name: str) -> DatasetInfo:
        return datasets.describe_dataset(name, self.data_dir, self.plugin_datasets)

    def own_metrics_for(self, spec: JobSpec) -> OwnMetrics | None:
        is_problem = self.models[spec.model].task == "problem"
        data = self.describe_dataset(spec.dataset) if is_problem else None
        return data.own_metrics if isinstance(data, ProblemInfo) else None

    def task_for(self, spec: JobSpec) -> TaskInfo:
        """Return a job's task, which may depend on its data as well as on its model."""
        model = self.models[spec.model]
        depends = "table" in model.reads or "problem" in model.reads
        data = self.describe_dataset(spec.dataset) if depends else None
        if isinstance(data, ProblemInfo):
            return own_task(data)
        if isinstance(data, TableInfo):
            return self.tasks[task_name(model, predicting(data, spec.predict))]
        return self.tasks[model.task]
