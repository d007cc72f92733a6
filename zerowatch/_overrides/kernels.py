"""Plain torch in the place of kernels that need a GPU or a compiler."""

from __future__ import annotations

import sys
from typing import Any

from zerowatch._overrides.trial import answer, on_import, override, report


def _plain_adam(optimizer_class: Any) -> None:
    """In place, because DeepSpeed tells its optimizers by their class."""
    torch = sys.modules["torch"]

    def initialise(
        optimizer: Any,
        params: Any,
        lr: float = 1e-3,
        bias_correction: bool = True,
        betas: Any = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        **_: Any,
    ) -> None:
        report("replaced", f"{optimizer_class.__name__} by a plain Adam")
        defaults = {"lr": lr, "bias_correction": bias_correction, "betas": betas, "eps": eps}
        torch.optim.Optimizer.__init__(optimizer, params, {**defaults, "weight_decay": weight_decay, "amsgrad": False})
        optimizer.set_grad_none = True
        optimizer.fp32_optimizer_states = True

    def update(weight: Any, state: dict[str, Any], group: dict[str, Any], grad_scale: float) -> None:
        gradient = weight.grad.to(weight.dtype) / grad_scale
        first, second = group["betas"]
        state["step"] = state.get("step", 0) + 1
        mean = state.setdefault("exp_avg", torch.zeros_like(weight)).lerp_(gradient, 1 - first)
        square = state.setdefault("exp_avg_sq", torch.zeros_like(weight)).lerp_(gradient.square(), 1 - second)
        spread = (square / (1 - second ** state["step"])).sqrt_().add_(group["eps"])
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.addcdiv_(mean, spread, value=-group["lr"] / (1 - first ** state["step"]))

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step(optimizer: Any, closure: Any = None, grad_scale: float = 1.0, **_: Any) -> None:
        for group in optimizer.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    update(weight, optimizer.state[weight], group, grad_scale)

    optimizer_class.__init__ = initialise
    optimizer_class.step = step
    optimizer_class.add_param_group = torch.optim.Optimizer.add_param_group
    optimizer_class.__del__ = lambda _: None
    for name in ("copy_supported", "grad_scale_supported"):
        answer(optimizer_class, name, False)


@on_import("deepspeed.ops.adam")
def _adam(module: Any) -> None:
    _plain_adam(module.FusedAdam)
    _plain_adam(module.DeepSpeedCPUAdam)


def without_flash_attention(implementation: Any) -> Any:
    if isinstance(implementation, str) and "flash" in implementation:
        report("replaced", "flash attention by torch's own")
        return None
    return implementation


@on_import("transformers.modeling_utils")
def _attention(module: Any) -> None:
    @override(module.PreTrainedModel, "__init__")
    def _(original: Any, model: Any, config: Any, *args: Any, **kwargs: Any) -> None:
        chosen = getattr(config, "_attn_implementation", None)
        if without_flash_attention(chosen) != chosen:
            config._attn_implementation = "sdpa" if type(model)._supports_sdpa else "eager"
        original(model, config, *args, **kwargs)


@on_import("transformers.utils.quantization_config")
def _quantisation(module: Any) -> None:
    answer(module.BitsAndBytesConfig, "post_init")  # it asks for the installed bitsandbytes


@on_import("liger_kernel.transformers.monkey_patch")
def _liger(module: Any) -> None:
    for name in [name for name in vars(module) if name.lstrip("_").startswith("apply_liger_kernel")]:
        override(module, name)(lambda *_, **__: report("replaced", "Liger's kernels by the model's own code"))
