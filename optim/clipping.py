"""Adds `max_grad_norm` to optimizers that lack it."""

from collections.abc import Callable, Iterable
from functools import wraps
from types import MethodType
from typing import Any

from torch import Tensor
from torch.nn.utils import clip_grads_with_norm_, get_total_norm
from torch.optim import Optimizer


def clip_gradients(
    groups: Iterable[dict[str, Any]], max_norm: float, scale: Tensor | None = None
) -> None:
    """Clip gradients as `clip_grad_norm_` does.

    If `scale` is given, they are taken to be that many times too large, and keep that factor.
    """
    params = [param for group in groups for param in group["params"] if param.grad is not None]
    norm = get_total_norm([param.grad for param in params])
    clip_grads_with_norm_(params, max_norm, norm if scale is None else norm / scale.to(norm.device))


def clip_before_each_step(optimizer: Optimizer, max_norm: float) -> None:
    """Wrap this instance's `step`, so that it clips first and after each call of a closure.

    A step hook would miss classes that skip torch's `__init__`.
    """
    step: Callable[..., Any] = optimizer.step

    @wraps(type(optimizer).step)
    def clipped_step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        def clip() -> None:
            # GradScaler sets `grad_scale` on an optimizer that unscales inside its own step.
            clip_gradients(self.param_groups, max_norm, getattr(self, "grad_scale", None))

        clip()
        if args and callable(args[0]):
            args = (_followed_by(args[0], clip), *args[1:])
        elif kwargs.get("closure") is not None:
            kwargs["closure"] = _followed_by(kwargs["closure"], clip)
        return step(*args, **kwargs)

    vars(optimizer)["step"] = MethodType(clipped_step, optimizer)


def _followed_by(closure: Callable[..., Any], clip: Callable[[], None]) -> Callable[..., Any]:
    def evaluate(*args: Any, **kwargs: Any) -> Any:
        loss = closure(*args, **kwargs)
        clip()
        return loss

    return evaluate
