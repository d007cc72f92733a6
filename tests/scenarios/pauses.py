"""Stops for a while at step 3, or for good, in the way that its first argument names. The second is for how long."""

import contextlib
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
from toy import RANK, TinyLM, batch, done, log, make_engine, setup, train

import zerowatch

kind, seconds = sys.argv[1], float(sys.argv[2])
zerowatch.install()
time.sleep(seconds if (kind, RANK) == ("slow-start", 1) else 0)
setup()
engine = make_engine(TinyLM())
first, second = dist.new_group(), dist.new_group()
train(engine, 3)


def tell(*_):
    dist.broadcast(torch.ones(1), 0, group=first)


dist.barrier()
log(f"PAUSES at {time.time()}")

# Healthy:
if kind == "long-save":
    save = torch.save
    torch.save = lambda *args, **kwargs: (time.sleep(seconds / 2 * (RANK == 0)), save(*args, **kwargs))
    engine.save_checkpoint("out")
elif kind == "long-evaluation":
    with torch.no_grad():
        engine(batch(0))
    deadline = time.monotonic() + seconds * (RANK == 1)
    while time.monotonic() < deadline:  # a metric in Python
        time.sleep(0.05)
elif kind == "stopped":  # while it waits in a collective that the other rank then joins, and goes on from
    if RANK == 1:
        subprocess.Popen(["sh", "-c", f"sleep 1; kill -STOP {os.getpid()}; sleep {seconds}; kill -CONT {os.getpid()}"])
    time.sleep(2 * (RANK == 0))
elif kind == "other-order":  # neither call blocks, so they meet in the end
    groups = (first, second) if RANK == 0 else (second, first)
    work = dist.all_reduce(torch.ones(2), group=groups[0], async_op=True)
    time.sleep(seconds * (RANK == 1))
    dist.all_reduce(torch.ones(2), group=groups[1])
    work.wait()
elif kind in ("saver-thread", "timer", "pool"):  # rank 0's other thread tells the rest when it has saved
    if RANK == 1:
        tell()
    elif kind == "saver-thread":
        threading.Thread(target=lambda: (time.sleep(seconds), tell())).start()
    elif kind == "timer":
        threading.Timer(seconds, tell).start()
    else:
        ThreadPoolExecutor().submit(time.sleep, seconds).add_done_callback(tell)
elif kind == "unseen-thread":  # one that passes for a library's service, so that the deadlock seems proved
    if RANK == 1:
        tell()
    else:
        scope = {"__name__": "tqdm", "time": time, "seconds": seconds, "tell": tell}
        source = compile("time.sleep(seconds); tell()", "/site-packages/tqdm/monitor.py", "exec")
        threading.Thread(target=exec, args=(source, scope)).start()

# Healthy, but from here on rank 1's counts cannot be set against rank 0's:
elif (kind, RANK) == ("caught", 1):
    with contextlib.suppress(RuntimeError, ValueError):
        dist.broadcast(torch.ones(2), group_src=5)
elif kind == "renumbered":
    done()
    if RANK == 1:
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        done()
    sys.exit()

# Deadlocks:
elif kind == "beside-threads":  # one waits for work, and one has a file to write first
    threading.Thread(target=lambda: queue.Queue().get(), daemon=True).start()
    threading.Thread(target=lambda: (time.sleep(seconds), log(f"SAVED, and PAUSES at {time.time()}"))).start()
    if RANK == 1:
        dist.broadcast(torch.ones(2), 0)
elif kind in ("other-groups", "hears-late"):
    if kind == "hears-late":  # as on a host that looks seldom, so that rank 0 is gone first
        sys.modules["zerowatch._record.monitors.pauses"]._POLL_SECONDS += 60 * RANK
    dist.all_reduce(torch.ones(2), group=first if RANK == 0 else second)
elif kind == "late-mismatch":
    time.sleep(seconds * (RANK == 1))
    log(f"PAUSES at {time.time()}")
    if RANK == 1:
        dist.broadcast(torch.ones(2), 0)
elif (kind, RANK) in (("exits", 1), ("killed", 1)):
    if os.fork() == 0:  # it keeps gloo's connections open, since NCCL would not notice their end either
        time.sleep(25)
        os._exit(0)
    if kind == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    sys.exit()

dist.barrier()
train(engine, 1)
done()
