"""The plug-ins as each of the child's turns finds them."""

from app import problems
from app.plugins.loader import Plugins
from app.spec import JobSpec
from optim import registry
from workers.training.errors import TrainingError


class JobPlugins:
    def __init__(self, plugins: Plugins) -> None:
        self._plugins, self._used = plugins, False

    def refresh(self) -> bool:
        """Imports them as they are now. False if one has gone."""
        before = set(self._plugins.names())
        if self._used:
            self._plugins.reload()  # the last job may have left state in their modules
        self._used = False
        with self._plugins.current() as plugins:
            return before <= set(plugins.names())

    def fingerprints(self, spec: JobSpec) -> dict[str, str]:
        plugins = self._plugins
        if spec.optimizer not in registry.recipes() or spec.model not in problems.models():
            errors = "".join(f" {name}: {error}" for name, error in plugins.errors.items())
            raise TrainingError(
                f"No plug-in on this worker provides {spec.optimizer} on {spec.model}.{errors}"
            )
        task = problems.models()[spec.model].task
        used = {"optimizer": spec.optimizer, "model": spec.model, "task": task}
        found = {
            kind: plugins.fingerprints[kind, name]
            for kind, name in used.items()
            if (kind, name) in plugins.fingerprints
        }
        self._used |= bool(found)
        return found
