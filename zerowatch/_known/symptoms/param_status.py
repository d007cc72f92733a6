"""A module's weight was not whole after it had been fetched."""

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="param-status",
    headline="AssertionError: {'id': 419, 'status': 'INFLIGHT', ...} in fetch_sub_module",
    summary="a module's weight was not whole after it had been fetched",
    meaning="After fetching, the coordinator found the weight still NOT_AVAILABLE or INFLIGHT.",
    signatures=(
        Signature(r"AssertionError: \{'id':[^{}]{1,200}'status': '(NOT_AVAILABLE|INFLIGHT)'"),
        Signature(r"assert param\.ds_status == ZeroParamStatus\.AVAILABLE, param\.ds_summary", printed=True),
    ),
    known_causes=(
        KnownCause(
            "the model is a deep copy of a partitioned one",
            "load the second model with from_pretrained instead of copying it",
            "copy-of-partitioned",
            hint="'ds_numel': 0,",
            against="INFLIGHT",
        ),
        KnownCause(
            "a parameter has no elements",
            "make it a buffer, with register_buffer(); or leave it out, if its size is 0 by mistake",
            "empty-parameter",
            hint="'ds_numel': 0,",
            only_if="'ds_numel': 0,",
        ),
        KnownCause(
            "a prefetch was left in flight across a switch between training and evaluation",
            "set stage3_prefetch_bucket_size to 0",
            hint="INFLIGHT",
            releases=Releases(fixed_in=(Release("deepspeed", "0.15.4"),)),
        ),
    ),
    wont_help=("turning off overlap_comm or pin_memory", "removing the assertion"),
)
