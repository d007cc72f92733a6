"""Every call to `new_group`. torch numbers the groups by counting those calls, so all ranks must make the same."""

from __future__ import annotations

from typing import Any

from zerowatch._format import notes
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.phases import Finish
from zerowatch._record.tracking.tensors import as_ranges

_MOST_GROUPS = 4096


class Groups:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._count = 0

    def new_group(self, ranks: Any = None, *_: Any, **options: Any) -> Finish | None:
        # With local synchronisation a group is named by its members, and the others need not make the call.
        if options.get("use_local_synchronization") or self._count >= _MOST_GROUPS:
            return None
        recorder = self._context.recorder
        index = self._count
        self._count += 1
        is_listed = type(ranks) in (list, tuple, range)  # anything else might be used up by reading it
        members = as_ranges(sorted(map(int, ranks))) if is_listed else None
        if ranks is None:
            members = [[0, recorder.header.world]]
        recorder.progress += 1
        recorder.note(notes.NewGroup(site=self._context.sites.here(), index=index, ranks=members), pin=index)

        def finish(error: BaseException | None) -> None:
            if error is None:
                recorder.note(notes.GroupMade(index=index), pin=index)

        return finish


probe = Probe("groups", Groups)


@probe.on_import("torch.distributed.distributed_c10d")
def _attach(module: Any) -> None:
    # new_group looks this up each time, so `from ... import new_group` cannot bypass it.
    probe.wrap(module, "_new_group_with_tag", Groups.new_group)
