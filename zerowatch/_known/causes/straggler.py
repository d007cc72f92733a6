"""The other ranks wait for one that is slower.

Every step waits for the slowest rank, and a profile of any other shows only communication. zerowatch sets each rank's
own work, without its waits, against the others'. A rank is named if it is behind by a quarter of the step in at least
five steps and 15% of them, three times as often as any other. In a run of 50 steps or more, a tenth of the step is
enough if it holds in nine steps of ten. In a shorter one, the lag must also be four times the usual change from step to
step.

**Fix.** For data, give the loader workers or faster storage. For the passes, balance the batches' lengths, and check
that rank's device for throttling.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.job_settings import JobSettings
from zerowatch._known.laws import Law

_FIX = {
    "data": "give the loader workers (num_workers, or dataloader_num_workers), prepare the data beforehand, or move it "
    "to local storage",
    "optimizer": "with offload, check that rank's cores, NUMA node and NVMe; otherwise its device",
    "generation": "its completions are longer, or its device is slower: cap the length, or balance the prompts",
    "other": "look at what the script does on that rank between the engine's calls: reading data without a DataLoader, "
    "logging, or a reward",
}


def fix(part: str, settings: JobSettings) -> str:
    if part in _FIX:
        return _FIX[part]
    ways = f"{settings.group_by_length}, or packing" if settings.group_by_length else "by packing, or by sorting"
    return (
        f"if that rank's batches are longer, balance them ({ways}); otherwise check its device for throttling and for "
        "other users"
    )


CAUSE = Cause("straggler", __doc__, law=Law.STEADY)
