"""Healthy training beside one hazard for the recorder, named by the first argument. With --watch it is recorded."""

import contextlib
import gc
import importlib
import os
import shutil
import signal
import sys
import threading
import time
import weakref
from pathlib import Path

import deepspeed
import torch
from toy import RANK, TinyLM, batch, config, done, lm_loss, make_engine, setup


def say(text):
    sys.stdout.write(f"SAID {RANK} {text}\n")


def rename_hook_point():
    """As a later DeepSpeed might: the method still works, and the class no longer has it."""
    offload = deepspeed.runtime.zero.parameter_offload.DeepSpeedZeRoOffload
    name = "post_sub_module_backward_function"
    method = getattr(offload, name)
    delattr(offload, name)
    offload.__getattr__ = lambda self, wanted: (
        method.__get__(self) if wanted == name else object.__getattribute__(self, wanted)
    )


def in_mid_run(hazard, recordings):
    if hazard == "folder-deleted":
        shutil.rmtree(recordings, ignore_errors=True)
    elif hazard == "disk-fills":
        with contextlib.suppress(OSError), open(recordings.parent / f"filler{RANK}", "wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        for line in range(400):  # new call sites, so that the journal must grow
            exec(compile("\n" * line + "torch.distributed.barrier()", "generated.py", "exec"))
    elif hazard == "probe-raises" and "--watch" in sys.argv:
        sys.modules["zerowatch._record.integrations.deepspeed_modules"].Modules.begin_pass = None
    elif hazard == "mount-dies":
        while not Path("mounted").exists():
            time.sleep(0.05)
    elif hazard == "own-handlers":
        os.kill(os.getpid(), signal.SIGTERM)
    elif hazard in ("ctrl-c", "sigterm"):
        torch.distributed.barrier()
        os.kill(os.getpid(), signal.SIGINT if hazard == "ctrl-c" else signal.SIGTERM)


def activation_is_freed_at_once(engine):
    """As a loop that retries after running out of memory needs it to be, with no garbage collection."""
    references = []

    def fail(*_):
        activation = torch.ones(8)
        references.append(weakref.ref(activation))
        raise MemoryError

    gc.disable()
    engine.module.head.register_forward_pre_hook(fail)
    with contextlib.suppress(MemoryError):
        engine(batch(0))
    engine.empty_partition_cache()
    local = torch.ones(8)
    references.append(weakref.ref(local))
    with contextlib.suppress(KeyError), deepspeed.zero.GatheredParameters(engine.module.head.weight):
        raise KeyError
    del local
    return [reference() is None for reference in references]


def labels_are_freed_at_once(engine):
    """After a pass that gets no backward."""
    engine.module.forward = lambda ids, labels: TinyLM.forward(engine.module, ids)
    labels = batch(0)
    reference = weakref.ref(labels)
    engine(batch(0), labels=labels)
    del labels
    return reference() is None


def seconds_for_a_caught_exception(engine):
    def fail(*_):
        raise MemoryError

    engine.module.embed.register_forward_pre_hook(fail, prepend=True)
    seconds = []
    for _ in range(5):
        start = time.process_time()
        with contextlib.suppress(MemoryError):
            engine(batch(0))
        seconds.append(time.process_time() - start)
    return min(seconds)


def shrink_table(hazard):
    """Stands in for 40,000 kinds of call, or for models of 10 MB of names."""
    if hazard.startswith("calls-fill"):
        importlib.import_module("zerowatch._record.integrations.torch_collectives")._MOST_CALLS = 12 + 5 * RANK
    if hazard == "models-fill":
        importlib.import_module("zerowatch._record.storage.files").JOURNAL_SHARES["models"] = 300


def main(hazard):
    if hazard == "hook-renamed":
        rename_hook_point()
    if hazard == "own-handlers":
        signal.signal(signal.SIGTERM, lambda *_: say("SIGTERM handled"))
        sys.excepthook = lambda kind, *_: say(f"own hook saw {kind.__name__}")
    if "--watch" in sys.argv:
        import zerowatch

        shrink_table(hazard)
        zerowatch.install()
    setup()
    settings = config()
    if hazard == "bf16":
        settings["bf16"] = {"enabled": True}
    if hazard == "offload":
        settings = config(offload_param={"device": "cpu"}, offload_optimizer={"device": "cpu"})
        settings["zero_force_ds_cpu_optimizer"] = False
    if hazard == "secrets":
        settings["comet"] = {"enabled": False, "api_key": "CANARY-in-the-config"}
    model = TinyLM(layers=1)
    if hazard == "huge-model":
        model.unused = torch.nn.ModuleList(torch.nn.Identity() for _ in range(20_000))
    engine = make_engine(model, settings)
    del model
    if hazard == "compile":
        engine.compile(backend="aot_eager")
    batches = [batch(step) for step in range(5)]
    if hazard.endswith("-workers"):
        batches = torch.utils.data.DataLoader(
            batches, None, num_workers=1, multiprocessing_context=hazard.partition("-")[0]
        )
    for step, ids in enumerate(batches):
        if step == 2:
            in_mid_run(hazard, Path(os.environ.get("ZEROWATCH_DIR", "zerowatch-runs")))
        loss = lm_loss(engine(ids), ids)
        say(f"loss {step} {loss.item().hex()}")
        if hazard == "backward-thread":
            thread = threading.Thread(target=engine.backward, args=(loss,))
            thread.start()
            thread.join()
        else:
            engine.backward(loss)
        engine.step()
    if hazard == "exception-swallowed":
        say(f"freed {activation_is_freed_at_once(engine)}")
    if hazard == "no-backward":
        say(f"freed {labels_are_freed_at_once(engine)}")
    if hazard == "huge-model":
        sys.stdout.write(f"SECONDS {seconds_for_a_caught_exception(engine)}\n")
    if hazard == "calls-fill-then-part" and RANK == 0:
        with torch.no_grad():
            engine(batch(0))
    if hazard == "engine-deleted":
        references = [
            weakref.ref(thing) for thing in (engine, engine.module, engine.module.head.weight, engine.optimizer)
        ]
        engine.destroy()
        del engine, loss
        gc.collect()
        say(f"freed {[reference() is None for reference in references]}")
    done()
    if hazard == "own-handlers":
        raise KeyError("the end")
    if hazard == "secrets":
        prompt = "Tell me about the CANARY in the prompt"
        raise ValueError(f"cannot answer {prompt!r} with key {os.environ['HF_TOKEN']}")


if __name__ == "__main__":
    main(sys.argv[1])
