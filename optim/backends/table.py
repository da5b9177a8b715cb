"""Builds the tables that compiled kernels read: a row for each tensor, an owner for each chunk."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from torch import Tensor

from optim.backends.bundle import Bundle, Member
from optim.engine.program import Program
from optim.rules.grains import lengths

# A row holds these, then an address for each of the program's columns.
SIZE, ROWS, COLUMNS, GROUP, FIRST_CHUNK, CHUNKS, ACTIVE, ADDRESSES = range(8)
LENGTHS = {"size": SIZE, "rows": ROWS, "columns": COLUMNS}
GRAD = ADDRESSES + 1
ABSENT = -1  # in place of the address of a gradient that is None


def column(program: Program, name: str) -> int:
    return ADDRESSES + program.columns.index(name)


class TableBundle(Bundle):
    chunk: ClassVar[int]  # elements; fixed, so that sums do not depend on the number of threads

    def __init__(self, program: Program, members: list[Member]) -> None:
        super().__init__(program, members)
        self.rows = np.array([self._row(member) for member in members], dtype=np.int64)
        chunks = self.rows[:, CHUNKS]
        self.rows[:, FIRST_CHUNK] = np.cumsum(chunks) - chunks
        self.owners = np.repeat(np.arange(len(members), dtype=np.int32), chunks)
        self.groups = sorted({member.group for member in members})
        self.rows[:, GROUP] = np.searchsorted(self.groups, self.rows[:, GROUP])
        self._grad_column = self.rows[:, GRAD]
        self._grad_addresses: list[int] = []
        self._all_active = False

    def _row(self, member: Member) -> list[int]:
        size, rows, columns = lengths(member.param.shape, self.program.stacks).values()
        names = self.program.columns
        addresses = [0 if name == "grad" else member.tensor(name).data_ptr() for name in names]
        return [size, rows, columns, member.group, 0, -(-size // self.chunk), 0, *addresses]

    def set_gradients(self, grads: Sequence[Tensor | None]) -> None:
        try:
            addresses = list(map(Tensor.data_ptr, grads))  # type: ignore[arg-type]
        except TypeError:
            addresses = [ABSENT if grad is None else grad.data_ptr() for grad in grads]
        if addresses == self._grad_addresses:
            return
        self._grad_column[:] = addresses
        if min(addresses) <= 0 or not self._all_active:
            self._grad_addresses, self._all_active = [], False
            if self.rows[self._grad_column == 0, SIZE].any():
                raise RuntimeError("a gradient's memory has been freed")
            self.rows[:, ACTIVE] = self._grad_column != ABSENT
            self._all_active = ABSENT not in addresses
        self._grad_addresses = addresses
        self.rows_changed()

    def rows_changed(self) -> None:
        """Refresh the back end's own copy of `rows`, if it keeps one."""
