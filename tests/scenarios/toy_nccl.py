"""NCCL's way of failing, imitated on gloo. Import it before torch, so that it lies beneath any recorder's wrappers.

Before each collective the members compare operation and size through the store. If all arrive and agree within GRACE
seconds, gloo runs the call, so a healthy job computes the same numbers. Otherwise this rank's "GPU" is stuck: the call
and all later ones return at once without data, and the host blocks at its next synchronisation. After TIMEOUT seconds
a watchdog aborts the process. Under TORCH_NCCL_ASYNC_ERROR_HANDLING=1, which torchrun sets, it first lets the host run
on for ABORT seconds, as aborting a communicator does.

It does not imitate timings, backward's own thread, NCCL's Flight Recorder, or a rank that comes after GRACE.
"""

import os
import sys
import threading
import time
import types
from collections import Counter

GRACE, TIMEOUT, ABORT = 6, 12, 1.5
METHODS = (
    *("allreduce", "allgather", "_allgather_base", "all_gather_single", "broadcast", "barrier"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"),
)
RANK = int(os.environ["RANK"])
__name__ = "zerowatch.toy_nccl"  # NCCL has no Python frames, and zerowatch leaves its own out of every stack
device = types.SimpleNamespace(is_on=False, is_stuck=False, is_aborted=False, has_no_communicator=False, error=None)
_issued, _gate = Counter(), threading.Lock()


def synchronize(*_):
    if device.error:
        raise device.error
    with _gate:
        pass


def _watchdog(work):
    time.sleep(TIMEOUT - GRACE)
    line = f"[rank{RANK}]:[E ProcessGroupNCCL.cpp:632] [Rank {RANK}] Watchdog caught collective operation timeout: "
    os.write(2, f"{line}{work} ran for {TIMEOUT * 1000} milliseconds before timing out.\n".encode())
    if os.environ.get("TORCH_NCCL_ASYNC_ERROR_HANDLING") == "1":
        device.is_aborted = True
        _gate.release()
        time.sleep(ABORT)
    os.abort()


def _size(value):
    if isinstance(value, list | tuple):
        return sum(map(_size, value))
    return value.numel() if hasattr(value, "numel") else 0


def _all_agree(group, call):
    store = sys.modules["torch"].distributed.distributed_c10d._get_default_store()
    _issued[group.group_name] += 1
    keys = [f"toy_nccl/{group.group_name}/{_issued[group.group_name]}/{rank}" for rank in range(group.size())]
    store.set(keys[group.rank()], call)
    deadline = time.monotonic() + GRACE
    while not store.check(keys):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return {store.get(key).decode() for key in keys} == {call}


def _beneath(name, real):
    def call(group, *args, **kwargs):
        torch = sys.modules["torch"]
        if not device.is_on:
            return real(group, *args, **kwargs)
        if device.is_aborted:
            time.sleep(600)
        if not device.is_stuck:
            if _all_agree(group, f"{name} {_size(args[0]) if args else 0}"):
                work = real(group, *args, **kwargs)
                work.wait()
                return work
            if device.has_no_communicator:  # the first collective makes one, and waits for rank 0 in the store
                time.sleep(TIMEOUT - GRACE)
                raise torch.distributed.DistBackendError(
                    f"[{RANK}] is setting up NCCL communicator and retrieving ncclUniqueId from [0] via c10d key-value "
                    f"store by key '0', but store->get('0') got error: wait timeout after {TIMEOUT * 1000}ms"
                )
            device.is_stuck = _gate.acquire()
            work = f"WorkNCCL(SeqNum={_issued[group.group_name]}, OpType={name.upper()}, Timeout(ms)={TIMEOUT * 1000})"
            threading.Thread(target=_watchdog, args=(work,), name="zerowatch-toy-nccl", daemon=True).start()
        if name == "barrier":
            synchronize()
        future = torch.futures.Future()
        future.set_result(None)
        return torch._C._distributed_c10d._create_work_from_future(future)

    return call


class _BeforeC10d:
    @staticmethod
    def find_spec(name, *_):
        if name == "torch.distributed.distributed_c10d" and not hasattr(device, "group_type"):
            device.group_type = group_type = sys.modules["torch"]._C._distributed_c10d.ProcessGroup
            for method in METHODS:
                if hasattr(group_type, method):
                    setattr(group_type, method, _beneath(method, getattr(group_type, method)))


assert "torch" not in sys.modules, "import toy_nccl before torch"
sys.meta_path.insert(0, _BeforeC10d)
import torch  # noqa: E402


def _named_nccl(real):
    def name(group=None):
        is_for_zerowatch = sys._getframe(1).f_globals["__name__"].startswith("zerowatch")
        return real(group).replace("cpu:", "cuda:").replace("gloo", "nccl") if is_for_zerowatch else real(group)

    return name


torch.distributed.get_backend = _named_nccl(torch.distributed.get_backend)
torch.distributed.get_backend_config = _named_nccl(torch.distributed.get_backend_config)


def _synchronising(real):
    def method(*args, **kwargs):
        synchronize()
        return real(*args, **kwargs)

    return method


for _name in ("item", "tolist", "cpu", "__bool__", "__float__", "__int__"):
    setattr(torch.Tensor, _name, _synchronising(getattr(torch.Tensor, _name)))

_streams = {"__name__": "torch.cuda.streams", "wait": synchronize, "device": device}
exec(
    compile(
        """
class Event:
    is_pending = False
    def __init__(self, *args, **kwargs): pass
    def record(self, stream=None): self.is_pending = device.is_stuck
    def wait(self, stream=None): pass
    def query(self):
        if device.error: raise device.error
        return not self.is_pending or device.is_aborted
    def synchronize(self):
        if self.is_pending: wait()
def synchronize(*args): wait()
""",
        os.path.join(os.path.dirname(torch.__file__), "cuda", "streams.py"),
        "exec",
    ),
    _streams,
)


def start():
    """Call it once the engine is built. DeepSpeed then paces its fetches with events, as it does on CUDA."""
    from deepspeed.accelerator import get_accelerator

    accelerator = type(get_accelerator())
    accelerator.handles_memory_backpressure = lambda self: False
    accelerator.Event = property(lambda self: _streams["Event"])
    accelerator.synchronize = staticmethod(_streams["synchronize"])
    torch.distributed.barrier()
    device.is_on = True


def block_shutdown():
    """NCCL's does not return while another rank still needs this one."""
    device.group_type.shutdown = lambda _: time.sleep(600)


def fault(error="device-side assert triggered"):
    """A kernel, or the GPU, has failed. CUDA reports it at some later call."""
    device.error = torch.AcceleratorError(
        f"CUDA error: {error}\nCUDA kernel errors might be asynchronously reported at some other API call, so the "
        "stacktrace below might be incorrect."
    )
