"""NCCL could not reach a peer."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

_IN_FLIGHT = "Got completion"

SYMPTOM = Symptom(
    code="network-error",
    headline="NET/IB: Got completion from peer with status=12",
    summary="NCCL met a network error",
    meaning="A peer that died looks the same from here, so read that host's log first.",
    signatures=(
        Signature("Got completion from peer", printed=True),
        Signature("Got completion with error", printed=True),
        Signature("no socket interface found", printed=True),
        Signature(
            r"socket(Start|Poll)Connect[^:]{0,20}:.{0,100}(No route to host|Network is unreachable)",
            printed=True,
            at_an_end=True,
        ),
    ),
    known_causes=(
        KnownCause(
            "the peer's process or machine went away",
            "give explain the log of the host at that address too",
            only_if=_IN_FLIGHT,
        ),
        KnownCause(
            "an InfiniBand or RoCE link dropped packets until the retries ran out",
            "check the ports of both hosts with ibstat, and raise NCCL_IB_TIMEOUT",
            only_if=_IN_FLIGHT,
        ),
        KnownCause(
            "NCCL chose an interface that does not reach the other hosts",
            "set NCCL_SOCKET_IFNAME to one that does",
            hint="no socket interface",
            against=_IN_FLIGHT,
        ),
    ),
)
