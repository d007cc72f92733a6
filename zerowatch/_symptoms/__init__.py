"""The catalogue of symptoms."""

from __future__ import annotations

from zerowatch._symptoms.symptom import Sighting, Sign, Symptom, compiled, squeeze

__all__ = ["SYMPTOMS", "Sighting", "Symptom", "identify", "is_peer_error"]

_ALL = (
    Symptom(
        "collective-timeout",
        "Watchdog caught collective operation timeout",
        "a collective waited for a rank that never came",
        "Some rank did not issue the same collective as the others.",
        (Sign(r"Watchdog caught collective operation timeout|Timed out waiting \d+ms|NCCL communicator was aborted"),),
        "make every rank run the same modules and collectives, in the same order",
    ),
    Symptom(
        "rank-disagreement",
        "RuntimeError: disagreement between rank0 and rank1",
        "ranks disagree about what to run or send",
        "The ranks ran different modules, or issued different collectives.",
        (Sign(r"disagreement (between rank|on list)|Detected mismatch between collectives"),),
        "make every rank run the same modules and collectives, in the same order",
    ),
    Symptom(
        "empty-deque",
        "IndexError: pop from an empty deque",
        "ZeRO-3 could not close the trace that it was recording",
        "The modules in the coordinator's trace no longer match the ids that they were recorded under.",
        (Sign("pop from an empty deque", near="record_parameters|partitioned_param_coordinator"),),
        "upgrade DeepSpeed to 0.19.2 or later, and keep to one engine for each model",
    ),
    Symptom(
        "active-sub-modules",
        "AssertionError: {'id': 0, 'status': 'AVAILABLE', ..., 'active_sub_modules': {372}}",
        "a weight could not be freed, because a module still counts as using it",
        "Something gathered weights while a module had not released them.",
        (
            Sign("Cannot free a ZeRO-3 parameter"),
            Sign(r"AssertionError:\{'id':.{0,200}'status':'AVAILABLE'.*'active_sub_modules':\{\d"),
        ),
        "gather weights only right after an optimizer step, and outside any forward or backward",
    ),
    Symptom(
        "gather-for-metrics",
        "TypeError: 'int' object is not iterable",
        "accelerate was asked to gather something that it cannot",
        "gather_for_metrics was given a Python number, or tensors whose shapes differ between ranks.",
        (Sign(r"'\w+' object is not iterable", near="gather_object|gather_for_metrics"),),
        "gather tensors of equal shape, and call .item() last",
    ),
    Symptom(
        "cross-device",
        "RuntimeError: Expected all tensors to be on the same device",
        "one operation was given tensors on two devices",
        "An input, or a part of the model, is not on this rank's device.",
        (
            Sign(
                "Expected all tensors to be on the same device|is not on the expected device|FakeTensor "
                "Device Propagation"
            ),
        ),
        "give each rank one device, and move every input and every model there",
    ),
    Symptom(
        "generate-off-by-one",
        "RuntimeError: The size of tensor a (1034) must match the size of tensor b (1035)",
        "two lengths differed by one during generation",
        "A rank that had finished generating kept running passes with no KV cache.",
        (Sign(r"The size of tensor a \(\d+\) must match", near="apply_rotary_pos_emb"),),
        "call model.eval() and pass use_cache=True around generate",
    ),
)
SYMPTOMS = {symptom.code: symptom for symptom in _ALL}

_PEER_ERROR = (
    "Connection closed by (peer|remote)|Connection reset by peer.{0,80}remote worker|gloo.{0,200}(Read|Write) error"
    "|Timed out waiting \\d+ms for|NCCL communicator was aborted|remote process exited|ncclRemoteError"
    "|Application timeout caused pair closure|failed to pass monitoredBarrier|gloo.{0,200}Connection (reset|refused)"
)


def identify(sighting: Sighting) -> Symptom | None:
    return next((symptom for symptom in _ALL if any(sign.matches(sighting) for sign in symptom.signs)), None)


def is_peer_error(message: str) -> bool:
    """Whether an error says only that another rank went away, or never came."""
    return bool(compiled(_PEER_ERROR).search(squeeze(message)))
