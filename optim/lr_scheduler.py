"""Stands in for torch's module, so that `from optim.lr_scheduler import ...` works."""

import sys

from torch.optim import lr_scheduler
from torch.optim.lr_scheduler import *  # noqa: F403  (for type checkers)

sys.modules[__name__] = lr_scheduler
