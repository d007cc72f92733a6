"""A real ZeRO-3 job that switches the recorder in and out between steps, and times each step.

Arguments: the workload, the number of rounds, and the modes to take in turn in each round.
  off, control   the libraries' own methods
  on, deep       zerowatch's wrappers; deep also has its wrapper of every module call
  profiler       off, under torch.profiler
  counted        on, with a clock on both sides of every wrapper
  clocks         those clocks around nothing, to be subtracted
"""

import collections
import contextlib
import inspect
import json
import os
import random
import sys
import threading
import time

import deepspeed  # noqa: F401  (before the probes, so that they attach at once)
import torch
from toy import DEVICE, RANK, config, done, make_engine, setup
from transformers import Qwen2Config, Qwen2ForCausalLM

workload, rounds, modes = sys.argv[1], int(sys.argv[2]), sys.argv[3:]
os.environ["ZEROWATCH"] = "deep" if "deep" in modes else ""
patches, clock = [], time.perf_counter_ns
accounts = collections.defaultdict(lambda: [0, 0, 0])  # part -> ns around its wrappers, ns inside them, calls
AROUND, INSIDE, CALLS = range(3)
WATCHDOG_SECONDS = 30  # ten of its ticks


def clocked(function, account, column):
    def timed(*args, **kwargs):
        start = clock()
        try:
            return function(*args, **kwargs)
        finally:
            account[column] += clock() - start
            account[CALLS] += column  # 1 for INSIDE, so that a call counts once

    return timed


def keep_variants(replace):
    def replace_and_keep(probe, owner, name, build, is_any_method=False):
        original, stored = getattr(owner, name), inspect.getattr_static(owner, name)
        replace(probe, owner, name, build, is_any_method)
        if is_any_method:  # none is called in a step
            return
        if name in ("_call_impl", "free_param"):  # outside deep mode, the second is unwrapped at the first pass
            patches.append((owner, name, {"off": stored, "deep": getattr(owner, name)}))
        elif probe.name != "deep":
            account = accounts[probe.name]
            inner = clocked(original, account, INSIDE)
            counted, clocks = clocked(build(inner), account, AROUND), clocked(inner, account, AROUND)
            variants = {"off": stored, "counted": counted, "clocks": clocks}
            variants["on"] = variants["deep"] = inspect.getattr_static(owner, name)
            patches.append((owner, name, variants))

    return replace_and_keep


import zerowatch  # noqa: E402
from zerowatch._record.hooks.probe import Probe  # noqa: E402

Probe.replace = keep_variants(Probe.replace)
zerowatch.install()


def switch(mode):
    for account in accounts.values():
        account[:] = 0, 0, 0
    for owner, name, variants in patches:
        setattr(owner, name, variants.get(mode, variants["off"]))


setup()
is_large = workload == "large"
sizes = {
    "vocab_size": 4096,
    "hidden_size": 512,
    "intermediate_size": 1408,
    "num_hidden_layers": 8,
    "num_attention_heads": 8,
}
if not is_large:
    sizes = {
        "vocab_size": 64,
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 28,
        "num_attention_heads": 2,
    }
model = Qwen2ForCausalLM(Qwen2Config(**sizes, num_key_value_heads=sizes["num_attention_heads"]))
parameters = sum(parameter.numel() for parameter in model.parameters())
# "gathering" keeps nothing for reuse and prefetches nothing, so that every module with weights issues a collective.
engine = make_engine(
    model,
    config(stage3_max_reuse_distance=0, stage3_prefetch_bucket_size=0) if workload == "gathering" else config(),
)
ids = torch.randint(3, 64, (4, 256) if is_large else (2, 16)).to(DEVICE)


def step():
    if workload == "generate":
        model.generate(ids, min_new_tokens=4, max_new_tokens=4, synced_gpus=True, pad_token_id=0)
    else:
        engine.backward(engine(ids, labels=ids, use_cache=False).loss)
        engine.step()
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def watchdog_share():
    """Over steps of its own. In a step that is not recorded it sees no progress, and so works harder."""
    thread = next(thread for thread in threading.enumerate() if thread.name == "zerowatch-watchdog")
    watchdog = time.pthread_getcpuclockid(thread.ident)
    switch("on")
    step()
    began, watchdog_began = time.perf_counter(), time.clock_gettime(watchdog)
    is_over = torch.zeros(1, device=DEVICE)
    while not is_over.item():
        step()
        is_over.fill_(time.perf_counter() - began > WATCHDOG_SECONDS)
        torch.distributed.all_reduce(is_over)
    return (time.clock_gettime(watchdog) - watchdog_began) / (time.perf_counter() - began)


for _ in range(3):
    step()
seconds, parts, order = {mode: [] for mode in modes}, {mode: [] for mode in modes}, random.Random(0)
for _ in range(rounds):
    for mode in order.sample(modes, len(modes)):
        switch(mode)
        with torch.profiler.profile() if mode == "profiler" else contextlib.nullcontext():
            start = time.perf_counter()
            step()
            seconds[mode].append(time.perf_counter() - start)
        parts[mode].append({part: account[:] for part, account in accounts.items()})
result = {"parameters": parameters, "seconds": seconds, "parts": parts}
if "on" in modes:
    result["watchdog"] = watchdog_share()
if RANK == 0:
    print("RESULT", json.dumps(result))
done()
