"""Does the work on whole tensors that a rule's `MatrixWork` names, with torch's own operators.

Each takes the operands of one bundle, and overwrites every `buffer` with its result.
"""

from collections.abc import Callable, Sequence

from optim.matrices import eigenbasis, newton_schulz
from optim.matrices.operand import Operand

FUNCTIONS: dict[str, Callable[[Sequence[Operand]], None]] = {
    "orthogonalize": newton_schulz.orthogonalize,
    "into_eigenbasis": eigenbasis.rotate_in,
    "out_of_eigenbasis": eigenbasis.rotate_out,
}
