"""Stands in for torch's module, so that `from optim.swa_utils import ...` works."""

import sys

from torch.optim import swa_utils
from torch.optim.swa_utils import *  # noqa: F403  (for type checkers)

sys.modules[__name__] = swa_utils
