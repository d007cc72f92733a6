"""A simulated CUDA device, on which zerowatch takes its CUDA branches. Import it before the engine is built.

The values are real, and are computed on the CPU. What is simulated is all that zerowatch can ask a device:

- Time. The host and each stream have a clock. A kernel moves its stream's, and a read moves the host's up to that.
- NCCL's order. A collective starts when every member's stream has reached it, and `wait` holds up only the stream.
- The allocator's counters, and the message with which it gives up.
- Errors, which surface at some later call and at every call from then on.
- The capture of a graph, and backward's own thread.

It shows nothing of drivers, kernels or cost. `misuse` counts what zerowatch must never do to a real device.
"""

import _thread
import atexit
import contextlib
import queue
import sys
import types
from collections import Counter, defaultdict

import deepspeed
import torch
import torch.distributed as dist
from torch.multiprocessing.reductions import StorageWeakRef

__name__ = "zerowatch.toy_cuda"  # CUDA has no Python frames, and zerowatch leaves its own out of every stack
GIB = 1 << 30
CALL_SECONDS, LATENCY_SECONDS = 2e-6, 1e-4
misuse = Counter()


def _is_recorder_calling():
    return sys._getframe(2).f_globals["__name__"].startswith("zerowatch._record")


def _show_recorder(owner, name, simulated):
    """Only zerowatch is told of the device. torch and DeepSpeed go on computing on the CPU."""
    real = getattr(owner, name)

    def either(*args, **kwargs):
        return (simulated if _is_recorder_calling() else real)(*args, **kwargs)

    setattr(owner, name, either)


# Time


class Device:
    host_time = 0.0
    stream_time = 0.0
    slowness = 1.0
    is_capturing = False
    error = None
    error_time = 0.0

    def call(self):
        self.host_time += CALL_SECONDS
        if self.error and self.host_time >= self.error_time:
            raise torch.AcceleratorError(self.error)

    def launch(self, seconds=0.0):
        """Returns when that work ends."""
        self.call()
        self.stream_time = max(self.stream_time, self.host_time) + seconds * self.slowness
        return self.stream_time

    def synchronize(self):
        self.host_time = max(self.host_time, self.stream_time)
        self.call()


device = Device()


def work_on_host(seconds):
    device.host_time += seconds


def fail():
    """The kernel that was launched last."""
    device.error_time = device.launch()
    device.error = (
        "CUDA error: device-side assert triggered\nCUDA kernel errors might be asynchronously reported at some other "
        "API call, so the stacktrace below might be incorrect."
    )


@contextlib.contextmanager
def capture():
    device.is_capturing = True
    try:
        yield
    finally:
        device.is_capturing = False


class Event:
    def __init__(self, enable_timing=False):
        self.time = 0.0

    def record(self, stream=None):
        misuse["an event in a capture"] += device.is_capturing
        self.time = device.launch()

    def query(self):
        misuse["a query in a capture"] += device.is_capturing
        device.call()
        return self.time <= device.host_time

    def elapsed_time(self, end):
        if not (self.query() and end.query()):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return 1000 * (end.time - self.time)


class Kernel(torch.autograd.Function):
    """It passes a tensor on, and keeps the device busy: in backward for twice as long."""

    @staticmethod
    def forward(context, tensor, seconds):
        context.seconds = seconds
        device.launch(seconds)
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        device.launch(2 * context.seconds)
        return gradient, None


def _is_capturing():
    device.call()
    return device.is_capturing


# Tensors. To zerowatch, each is on the device, unless it is a copy that zerowatch has asked for.


def _copy_to_host(tensor, *_, non_blocking=False):
    misuse["a copy that blocks"] += not non_blocking
    misuse["a copy in a capture"] += device.is_capturing
    copy = tensor.clone()
    copy.arrives_at = device.launch(CALL_SECONDS)
    return copy


def _reading(real):
    def read(tensor, *args):
        if hasattr(tensor, "arrives_at"):
            misuse["a read of a copy that has not arrived"] += tensor.arrives_at > device.host_time
        elif _is_recorder_calling():
            misuse["a read in a capture" if device.is_capturing else "a synchronisation"] += 1
        elif not sys._getframe(1).f_globals["__name__"].startswith("torch.optim"):  # Adam counts on the host
            device.synchronize()
        return real(tensor, *args)

    return read


def _engine_device(engine):
    if "simulated_device" not in vars(engine):
        raise AttributeError("device")
    return torch.device("cuda", 0) if _is_recorder_calling() else engine.simulated_device


_show_recorder(torch.Tensor, "to", _copy_to_host)
for _name in ("item", "tolist", "__bool__", "__float__", "__int__"):
    setattr(torch.Tensor, _name, _reading(getattr(torch.Tensor, _name)))
torch.Tensor.is_cpu = property(lambda tensor: hasattr(tensor, "arrives_at") or not _is_recorder_calling())
torch.Tensor.is_cuda = property(lambda tensor: not hasattr(tensor, "arrives_at") and _is_recorder_calling())
deepspeed.DeepSpeedEngine.device = property(_engine_device, lambda self, new: vars(self).update(simulated_device=new))


# Memory


class Allocator:
    capacity = 80 * GIB
    base = GIB  # allocated, beside the tensors that have been weighed
    fragments = 0  # reserved, in pieces too small for anything
    other_processes = 0
    peak = 0

    def __init__(self):
        self._blocks = []

    @property
    def allocated(self):
        self._blocks = [(storage, size) for storage, size in self._blocks if not storage.expired()]
        return self.base + sum(size for _, size in self._blocks)

    @property
    def free(self):
        return self.capacity - self.allocated - self.fragments - self.other_processes

    def _refusal(self, size):
        def gib(size):
            return f"{size / GIB:.2f} GiB"

        other = f"Process 7 has {gib(self.other_processes)} memory in use. " if self.other_processes else ""
        return (
            f"CUDA out of memory. Tried to allocate {gib(size)}. GPU 0 has a total capacity of {gib(self.capacity)} of "
            f"which {gib(self.free)} is free. {other}Including non-PyTorch memory, this process has "
            f"{gib(self.allocated + self.fragments)} memory in use. Of the allocated memory {gib(self.allocated)} is "
            f"allocated by PyTorch, and {gib(self.fragments)} is reserved by PyTorch but unallocated."
        )

    def take(self, size):
        """A small tensor that counts as `size` bytes for as long as it lives."""
        if size > self.free:
            raise torch.OutOfMemoryError(self._refusal(size))
        tensor = torch.zeros(1)
        self._blocks.append((StorageWeakRef(tensor.untyped_storage()), size))
        self.peak = max(self.peak, self.allocated)
        return tensor

    def counters(self):
        """What a tensor gives back stays reserved."""
        peak = max(self.peak, self.allocated)
        return {
            "allocated_bytes": {"all": {"current": self.allocated, "peak": peak}},
            "reserved_bytes": {"all": {"current": peak + self.fragments}},
            "num_alloc_retries": 0,
        }


allocator = Allocator()


def fail_to_pin():
    """As cudaHostAlloc does, when the host has no more memory to lock."""

    def refuse(*_):
        raise torch.AcceleratorError("CUDA error: out of memory")

    accelerator = type(deepspeed.accelerator.get_accelerator())
    accelerator._torch_pin_memory = refuse
    accelerator.pin_memory = deepspeed.accelerator.DeepSpeedAccelerator.pin_memory


for _name, _simulated in {
    "is_initialized": lambda: True,
    "current_device": lambda: 0,
    "current_stream": lambda _: None,
    "get_device_name": lambda _: "Simulated GPU",
    "get_device_properties": lambda _: types.SimpleNamespace(total_memory=allocator.capacity),
    "is_current_stream_capturing": _is_capturing,
    "memory_stats_as_nested_dict": allocator.counters,
    "Event": Event,
}.items():
    _show_recorder(torch.cuda, _name, _simulated)


# NCCL

_wait_for_gloo = dist.Work.wait
_group_times = defaultdict(float)
_unawaited = {}  # by id: the work, so that the id stays its own, and when it ends


def _latest_among_members(group, time):
    options = dist.AllreduceOptions()
    options.reduceOp = dist.ReduceOp.MAX
    times = torch.tensor([time], dtype=torch.float64)
    _wait_for_gloo(group._get_backend(times.device).allreduce([times], options))  # beneath any recorder
    return torch._C.TensorBase.item(times)


def _in_nccl_order(real):
    def issue(group, *args, **kwargs):
        reached = max(device.launch(), _group_times[group.group_name])
        work = real(group, *args, **kwargs)
        _wait_for_gloo(work)
        end = _group_times[group.group_name] = _latest_among_members(group, reached) + LATENCY_SECONDS
        _unawaited[id(work)] = work, end
        return work

    return issue


def wait(work, *_):
    _, end = _unawaited.pop(id(work), (None, 0))
    device.stream_time = max(device.launch(), end)
    return True


dist.Work.wait = wait
for _name in ("allreduce", "allgather", "all_gather_single", "broadcast", "barrier", "reduce_scatter_single"):
    setattr(dist.ProcessGroup, _name, _in_nccl_order(getattr(dist.ProcessGroup, _name)))
_show_recorder(dist, "get_backend", lambda _: "nccl")


# Backward's own thread


class _AutogradEngine:
    def __init__(self, real):
        self._real = real
        self._tasks = queue.SimpleQueue()
        self._thread = _thread.start_new_thread(self._serve, ())

    def __getattr__(self, name):
        return getattr(self._real, name)

    def _run(self, args, kwargs, answer):
        try:
            answer.put((self._real.run_backward(*args, **kwargs), None))
        except BaseException as error:
            answer.put((None, error))

    def _serve(self):
        while True:
            self._run(*self._tasks.get())

    def run_backward(self, *args, **kwargs):
        if _thread.get_ident() == self._thread:
            return self._real.run_backward(*args, **kwargs)
        answer = queue.SimpleQueue()
        self._tasks.put((args, kwargs, answer))
        result, error = answer.get()
        if error is not None:
            raise error
        return result


torch.autograd.Variable._execution_engine = _AutogradEngine(torch.autograd.Variable._execution_engine)
atexit.register(lambda: sys.stdout.write(f"MISUSE {dict(+misuse)}\n"))
