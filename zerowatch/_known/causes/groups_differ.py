"""Ranks did not make the same calls to `new_group`.

torch names a process group by counting the calls to `new_group`. A rank that skips one, because it is not a member,
gives every later group another name than its peers do. They then wait for each other in different places, at once on
gloo and at the group's first collective on NCCL.

**Fix.** Call every `new_group` on every rank, members or not, with the same ranks and in the same order.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

CALL_EVERYWHERE = "call every new_group on every rank, members or not, with the same ranks and in the same order"


CAUSE = Cause("groups-differ", __doc__, symptoms=("collective-timeout",), law=Law.SAME_BUILD)
