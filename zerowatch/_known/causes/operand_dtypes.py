"""An operation was given two floating-point types.

With `bf16` or `fp16` enabled, DeepSpeed casts the weights and leaves the inputs alone. A float32 batch, or a tensor
that the forward makes with the default dtype, then meets a 16-bit weight. ZeRO-3 also flattens and gathers weights
together, which fails if some were left in another dtype, as adapters often are.

**Fix.** Cast the odd tensor to the dtype of the weights, where it is made.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law


def cast_the_input(name: str, dtype: str) -> str:
    return f"cast {name} with .to(torch.{dtype}) before the call: the engine does not cast its inputs"


def cast_the_result(name: str, dtype: str) -> str:
    return f"make {name} {dtype} where it is computed, or cast it back with .to(torch.{dtype}) before that call"


def find_the_source(odd: str, usual: str) -> str:
    return f"cast the tensor that brings {odd} in to {usual}; ZEROWATCH=deep names the first module that it reaches"


def cast_the_weights(names: str, dtype: str) -> str:
    return f"cast {names} to {dtype} before the engine is built"


CAUSE = Cause("operand-dtypes", __doc__, symptoms=("dtype-mismatch",), law=Law.OPERANDS_AGREE)
