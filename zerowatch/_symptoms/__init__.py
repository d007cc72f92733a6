"""The catalogue of symptoms. Its causes and remedies come from public bug reports, and most were not reproduced."""

from __future__ import annotations

from zerowatch._symptoms import coordinator, devices, ranks, setup, tensors, weights
from zerowatch._symptoms.symptom import Lead, Sighting, Sign, Symptom, compiled, squeeze

__all__ = [
    "PEER_ERROR",
    "SYMPTOMS",
    "Lead",
    "Sighting",
    "Sign",
    "Symptom",
    "compiled",
    "identify",
    "is_peer_error",
    "squeeze",
]

SYMPTOMS: dict[str, Symptom] = {
    symptom.code: symptom
    for group in (devices, coordinator, weights, tensors, setup, ranks)
    for symptom in group.SYMPTOMS
}

PEER_ERROR = (
    r"Connection closed by (peer|remote)|(gloo|pair\.cc).{0,200}((Read|Write|Socket) error|Connection (reset|refused))"
    r"|Timed out waiting \d+ms for|NCCL communicator was aborted|remote process exited|ncclRemoteError"
    r"|Application timeout caused pair closure|monitoredBarrier|[Ff]ailed to recv, got 0 bytes"
    r"|Watchdog caught collective operation timeout|Dist(Network|Store)Error|retr(ie|ei)ving ncclUniqueId"
)


def identify(sighting: Sighting) -> Symptom | None:
    for symptom in SYMPTOMS.values():
        if any(sign.find(sighting.message) and sign.fits(sighting) for sign in symptom.signs):
            return symptom
    return None


def is_peer_error(message: str) -> bool:
    """Whether an error says only that another rank went away, or never came."""
    return bool(compiled(PEER_ERROR).search(squeeze(message)))
