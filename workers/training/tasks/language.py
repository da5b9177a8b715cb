from app.catalog import models
from app.catalog.info import STANDARD_TASKS
from workers.training.data.batches import Batches
from workers.training.data.resident import Text
from workers.training.data.text import TextBatches
from workers.training.tasks.base import WithLabels


class Language(WithLabels):
    """From N × T characters to N × T × `classes` logits of the next ones, in nats a character."""

    info = STANDARD_TASKS["language"]
    data: Text

    def make_batches(self) -> Batches:
        context = models()[self.spec.model].context
        assert context
        return TextBatches(self.data, self.spec, context)
