"""A stand-in for a CUDA graph, on a CPU.

Like the real thing, it notes operators and kernel launches with the memory that they use, leaves
that memory as it was, and replays them without the Python that issued them.
"""

import contextlib

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
HOST_READS = {"numpy", "tolist", "__array__", "cpu"}  # that reach no operator on a CPU
capturing = None  # the graph that is being captured


class HostReadError(RuntimeError):
    pass


def launch(kernel):
    """Runs a function that stands for a kernel, or records it."""
    if capturing:
        capturing.calls.append(kernel)
    else:
        kernel()


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _memory_of(tensor):
    """What a graph knows of a tensor: no later change to the object shows."""
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage(), *layout)


def _reads_values(operator, arguments):
    if operator is aten.index.Tensor:
        return any(index.dtype == torch.bool for index in _tensors(arguments[1]))
    return bool(
        {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operator.tags}
    )


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        if capturing:
            return capturing.record(operator, arguments, keywords or {})
        return operator(*arguments, **keywords or {})


class Reads(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if function.__name__ in HOST_READS:
            raise HostReadError(f"the host read a value during capture, with {function.__name__}")
        return function(*arguments, **keywords or {})


@contextlib.contextmanager
def stream():
    """Surrounds a capture and the step before it, which then see tensors alike."""
    with Operators():
        yield


class Graph:
    def __init__(self, work):
        """Captures `work`, inside a `stream()`."""
        global capturing
        self.calls, self._before = [], {}
        random_state = torch.get_rng_state()
        capturing = self
        try:
            with Reads():
                work()
        finally:
            capturing = None
        # Operators ran so that there would be tensors to return, and now that is undone.
        for storage, content in self._before.values():
            storage.copy_(content)
        self._before.clear()
        torch.set_rng_state(random_state)

    def record(self, operator, arguments, keywords):
        if _reads_values(operator, arguments):
            raise HostReadError(f"the host read a value during capture, with {operator}")
        if torch.Tag.inplace_view in operator.tags:
            return operator(*arguments, **keywords)
        for tensor in _tensors((arguments, keywords)):
            storage = tensor.untyped_storage()
            if storage.data_ptr() not in self._before:
                self._before[storage.data_ptr()] = storage, storage.clone()
        inputs, options = tree_map_only(torch.Tensor, _memory_of, (arguments, keywords))
        if operator is aten.index_select.default:  # a real capture reads no index, valid or not
            arguments = (*arguments[:2], torch.zeros_like(arguments[2]))
        result = operator(*arguments, **keywords)
        outputs = list(map(_memory_of, _tensors(result)))

        def call():
            for output, value in zip(outputs, _tensors(operator(*inputs, **options)), strict=True):
                if output.data_ptr() != value.data_ptr():  # as a view's is
                    output.copy_(value)

        self.calls.append(call)
        return result

    def replay(self):
        for call in self.calls:
            call()
