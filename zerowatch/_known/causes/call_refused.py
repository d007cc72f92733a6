"""A library checked how it was being used, and refused.

The error is no echo of an earlier fault. DeepSpeed, accelerate, transformers, TRL or peft raised it on purpose, on
every rank and outside any pass, about a call or a combination of settings that it does not support. Its own message
gives the reason, so the finding quotes that whole.

**Fix.** Change the call or the setting that the message names.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause


def follow_the_message(library: str) -> str:
    return f"change the call above, or the setting, that {library}'s message names"


CAUSE = Cause("call-refused", __doc__)
