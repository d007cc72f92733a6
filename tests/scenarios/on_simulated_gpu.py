"""Memory, time and endings on toy_cuda.py. The first argument names the fault. A healthy step takes 0.48 s."""

import sys
import types

import torch
import toy_cuda as gpu
from toy import FIXED, RANK, TinyLM, batch, config, done, lm_loss, log, make_engine, setup, update
from toy_cuda import GIB, allocator

FAULT = None if FIXED else sys.argv[1]
STEPS = 40 if "slow" in sys.argv[1] or sys.argv[1] == "leak" else 6
if "--watch" in sys.argv:
    import zerowatch

    zerowatch.install()


def keep_device_busy(module, inputs, output):
    return gpu.Kernel.apply(output, 0.04)


def needs_two_large_gradients(gradient):
    """Autograd frees the first before the error reaches any probe."""
    first = allocator.take(18 * GIB)
    try:
        allocator.take(18 * GIB)
    finally:
        del first


setup()
settings = config(stage3_max_reuse_distance=0, stage3_prefetch_bucket_size=0)
if FAULT == "pinning":
    settings["zero_optimization"]["offload_optimizer"] = {"device": "cpu", "pin_memory": True}
    settings["zero_force_ds_cpu_optimizer"] = False
    gpu.fail_to_pin()
if FAULT == "vllm":
    sys.modules["vllm"] = types.SimpleNamespace(__version__="0.11.0")
    cache = allocator.take(70 * GIB)
model = TinyLM(layers=4)
for block in model.blocks:
    block.register_forward_hook(keep_device_busy)
engine = make_engine(model, settings)
allocator.base += 49 * GIB * (FAULT == "full-in-backward")
allocator.fragments = 70 * GIB * (FAULT == "fragments")
allocator.other_processes = 70 * GIB * (FAULT == "other-process")
gpu.device.slowness = 2 if (FAULT, RANK) == ("slow-device", 1) else 1
kept = []

for step in range(STEPS):
    is_slow = FAULT in ("slow-host", "slow-host-then-mean") or (FAULT == "slow-host-later" and step >= 20)
    gpu.work_on_host(1 if is_slow and RANK == 1 else 0)
    if FAULT == "slow-host-then-mean":
        torch.distributed.all_reduce(torch.ones(1))
    if FAULT == "leak":
        kept.append(allocator.take(3 * GIB))
    ids = batch(step)
    if (FAULT, step) == ("capture", 3):
        with gpu.capture():
            loss = lm_loss(engine(ids), ids)
            engine.backward(loss)
        engine.step()
        continue
    logits = engine(ids)
    activations = [allocator.take(6 * GIB), allocator.take(6 * GIB)]
    if FAULT == "full-in-backward":
        del activations[:]
        logits.register_hook(needs_two_large_gradients)
    if (FAULT, step, RANK) == ("assert", 3, 1):
        gpu.fail()
    loss = lm_loss(logits, ids)
    if (FAULT, step) == ("long-step", 4):  # each is two marks
        for _ in range(12_000):
            next(iter(torch.utils.data.DataLoader([0])))
            gpu.device.launch(1e-4)
            gpu.device.synchronize()
    update(engine, loss)
    del activations
    loss.item()
log("trained")
done()
