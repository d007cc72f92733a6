"""Lets the user's launcher work out the script and its variables, and then takes over before it starts a rank."""

from __future__ import annotations

import json
import os
import sys
from typing import Any, NoReturn

from zerowatch._overrides.trial import give_up, on_import, override


def _hand_over(words: list[str], real_ranks: int) -> NoReturn:
    """`words` are what would follow `python`. A new interpreter has none of the launcher's frames or state."""
    sys.stdout.flush()
    sys.stderr.flush()
    job = json.dumps({"words": words, "real_ranks": real_ranks})
    os.execv(sys.executable, [sys.executable, "-u", "-m", "zerowatch._overrides.parent", job])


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
