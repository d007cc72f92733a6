"""Lets the user's launcher work out the script and its variables, and then takes over before it starts a rank."""

from __future__ import annotations

import json
import math
import os
import sys
from typing import Any, NoReturn

from zerowatch._overrides.trial import answer, current, give_up, on_import, override, report

_PARENT = "zerowatch._overrides.parent"
_GPUS_OF_A_NODE = 100_003  # a login node cannot count them. A multiple of this prime is a count that is not known


def _hand_over(words: list[str], real_ranks: int) -> NoReturn:
    """`words` are what would follow `python`. A new interpreter has none of the launcher's frames or state."""
    sys.stdout.flush()
    sys.stderr.flush()
    job = json.dumps({"words": words, "real_ranks": real_ranks if real_ranks % _GPUS_OF_A_NODE else 0})
    os.execv(sys.executable, [sys.executable, "-u", "-m", _PARENT, job])


def _hide_gpus() -> None:
    torch = sys.modules["torch"]
    answer(torch.cuda, "device_count", _GPUS_OF_A_NODE)
    answer(getattr(torch, "accelerator", None), "device_count", _GPUS_OF_A_NODE)


@on_import("trl.cli")
def _trl(_: Any) -> None:
    """It builds the trainer's arguments before it launches, and those ask for a GPU. The ranks check them again."""
    import transformers

    answer(transformers.TrainingArguments, "__post_init__")
    transformers.TrainingArguments.world_size = math.lcm(
        *range(1, 65)
    )  # so that any number of generations divides the batch
    _hide_gpus()


@on_import("torch.distributed.launcher.api")
def _torchrun(module: Any) -> None:
    @override(module, "launch_agent")
    def _(original: Any, config: Any, entrypoint: Any, args: list[str], *_: Any, **__: Any) -> None:
        if not (isinstance(entrypoint, str) and os.path.basename(entrypoint).startswith("python")):
            give_up("the launcher was not given a Python script or module")
        words = [word.replace("${local_rank}", "{local_rank}") for word in args]
        _hand_over(words[1:] if words[0] == "-u" else words, config.max_nodes * config.nproc_per_node)


@on_import("accelerate.commands.launch")
def _accelerate(module: Any) -> None:
    def on_this_host(original: Any, args: Any) -> None:
        args.deepspeed_multinode_launcher = "standard"
        args.num_machines = 1
        args.machine_rank = 0
        args.gpu_ids = None
        original(args)

    @override(module, "launch_command")
    def _(original: Any, args: Any) -> None:
        _hide_gpus()
        original(args)

    override(module, "deepspeed_launcher")(on_this_host)
    override(module, "multi_gpu_launcher")(on_this_host)
    override(module, "simple_launcher")(lambda _, args: module.multi_gpu_launcher(args))


def _deepspeed_ranks(runner: Any, args: Any) -> int:
    hosts = runner.fetch_hostfile(args.hostfile) or {}
    if args.include:
        included = [host.partition(":") for host in args.include.split("@")]
        return sum(slots.count(",") + 1 if slots else hosts.get(name, 0) for name, _, slots in included)
    slots = list(hosts.values())[: args.num_nodes if args.num_nodes > 0 else None]
    if args.num_gpus > 0:
        return int(args.num_gpus * max(len(slots), args.num_nodes, 1))
    return sum(slots)


@on_import("deepspeed.launcher.runner")
def _deepspeed(module: Any) -> None:
    @override(module, "main")
    def _(original: Any, given: Any = None) -> None:
        args = module.parse_args(given)
        rank = [] if args.no_local_rank else ["--local_rank={local_rank}"]
        _hand_over([*["-m"] * args.module, args.user_script, *rank, *args.user_args], _deepspeed_ranks(module, args))


def _refuse_unlaunched(*_: Any, **__: Any) -> NoReturn:
    """Nothing is made small in this process, so it would load and train the real model."""
    script = os.path.basename(sys.argv[0])
    if any(each.kind == "launch" for each in current().plan.reports()):
        report("skipped", f"{script}, which uses a model without a launcher")
        os._exit(0)
    give_up(f"{script} was started without torchrun, accelerate or deepspeed. Give rehearse that python command itself")


@on_import("transformers.modeling_utils")
def _models(module: Any) -> None:
    if _PARENT not in sys.orig_argv:
        override(module.PreTrainedModel, "from_pretrained")(_refuse_unlaunched)
        override(module.PreTrainedModel, "__init__")(_refuse_unlaunched)


@on_import("deepspeed.runtime.engine")
def _engines(module: Any) -> None:
    if _PARENT not in sys.orig_argv:
        override(module.DeepSpeedEngine, "__init__")(_refuse_unlaunched)
