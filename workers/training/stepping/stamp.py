"""The kernel that times a replayed step: CUDA's events would keep only the last replay."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"

import triton
import triton.language as tl


@triton.jit
def append_time(stamps):
    """Append the GPU's clock, in nanoseconds, to `stamps`. stamps[0] counts the entries."""
    count = tl.load(stamps) + 1
    tl.store(stamps + count, tl.extra.cuda.globaltimer())
    tl.store(stamps, count)
