"""Errors that say only that another rank went away, or never came."""

from zerowatch._known.symptom import compiled, squeeze

PEER_ERROR = (
    r"Connection closed by (peer|remote)|(gloo|pair\.cc).{0,200}((Read|Write|Socket) error|Connection (reset|refused))"
    r"|Timed out waiting \d+ms for|NCCL communicator was aborted|remote process exited|ncclRemoteError"
    r"|Application timeout caused pair closure|monitoredBarrier|[Ff]ailed to recv, got 0 bytes"
    r"|Watchdog caught collective operation timeout|Dist(Network|Store)Error|retr(ie|ei)ving ncclUniqueId"
)


def is_peer_error(message: str) -> bool:
    return bool(compiled(PEER_ERROR).search(squeeze(message)))
