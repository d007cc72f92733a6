"""The `zerowatch` command. Each subcommand imports what it needs only when it runs."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from zerowatch._console import say
from zerowatch._errors import Refusal
from zerowatch._version import VERSION


def _add_recording(parser: argparse.ArgumentParser, what: str = "a folder of recordings") -> None:
    parser.add_argument(
        "paths", nargs="*", metavar="PATH", help=f"{what} (default: $ZEROWATCH_DIR, or ./zerowatch-runs)"
    )
    parser.add_argument(
        "--run", metavar="RUN", help="which of several runs: its name, or its number from 1 (default: the last at work)"
    )


def _add_keep_all(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep-all", action="store_true", help="keep error messages whole, although they can quote your data"
    )


def _add_experiment(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--ranks", type=int, metavar="N", help="of the real job (default: as the command asks)")
    parser.add_argument("--minutes", type=float, default=10, metavar="N", help="the time limit (default: 10)")
    parser.add_argument("--full-size", action="store_true", help="keep the real model, and shorten only the schedule")
    parser.add_argument(
        "--no-references", action="store_true", help="skip the reference runs, which find silent faults"
    )
    parser.add_argument(
        "--unconfined",
        action="store_true",
        help="run without the sandbox: the job can then overwrite files and use the network",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="zerowatch", description="Record a DeepSpeed ZeRO-3 job, and explain why it failed."
    )
    parser.add_argument("--version", action="version", version=f"zerowatch {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, epilog: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.", epilog=epilog)

    run = command(
        "run", "run a command with recording on", "Example: zerowatch run -- torchrun --nproc-per-node 8 train.py"
    )
    run.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND")

    rehearse = command(
        "rehearse",
        "run a GPU job's own command in miniature, on two CPU ranks, without changing any file",
        "Exits 0 if it found nothing, 1 with an error or a warning, and 2 if it could not rehearse the job. "
        "Example: zerowatch rehearse -- accelerate launch --config_file zero3.yaml train.py",
    )
    _add_experiment(rehearse)

    bisect = command(
        "bisect",
        "find a setting or a release that cures what a rehearsal finds, by trying them in miniature",
        "Exit codes are those of rehearse. Example: zerowatch bisect -- accelerate launch --config_file zero3.yaml "
        "train.py",
    )
    bisect.add_argument(
        "--recording",
        action="append",
        default=[],
        metavar="PATH",
        help="of the real failure, to confirm that it is the same one",
    )
    bisect.add_argument("--run", metavar="RUN", help="which of the recording's runs: its name, or its number from 1")
    _add_experiment(bisect)

    explain = command(
        "explain",
        "say why a job failed",
        "Exits 0 with no error finding, 1 with one, and 2 if it cannot read its input.",
    )
    _add_recording(explain, "recordings, or logs: files, archives, notebooks, folders, or - for standard input")
    explain.add_argument("--json", action="store_true", help="print JSON, for programs")

    attach = command(
        "attach",
        "say why a job that was not recorded hangs now, from the stacks of this machine's ranks",
        "It needs py-spy. Exit codes and JSON are those of explain.",
    )
    attach.add_argument(
        "targets",
        nargs="*",
        metavar="PID_OR_DUMP",
        help="a launcher or its ranks (default: the job that runs here); or saved dumps, from any number of hosts",
    )
    attach.add_argument("-o", "--output", metavar="FILE", help="also save the stacks, for a job on several hosts")
    attach.add_argument("--json", action="store_true", help="print JSON, for programs")

    status = command("status", "show what each rank of a job is doing")
    _add_recording(status)
    status.add_argument("--watch", action="store_true", help="keep the table up to date until the job ends")

    diff = command(
        "diff",
        "compare a step's module trace with another step's, rank's or run's",
        "Exits 0 if they are the same, and 1 if not.",
    )
    _add_recording(diff, "a recording, and optionally a second to compare it with")
    diff.add_argument("--step", type=int, help="default: that of the finding, or the last")
    diff.add_argument("--rank", type=int, help="default: the rank at fault")
    diff.add_argument("--other-step", type=int, metavar="STEP", help="the step to compare with")
    diff.add_argument("--other-rank", type=int, metavar="RANK", help="the rank to compare with")

    profile = command("profile", "show where a job's time and memory go, while it runs or afterwards")
    _add_recording(profile)
    profile.add_argument("--rank", type=int, help="only this rank")

    runs = command("runs", "list the runs in a folder")
    runs.add_argument("paths", nargs="*", metavar="PATH", help="default: $ZEROWATCH_DIR, or ./zerowatch-runs")

    compare = command(
        "compare",
        "say how a run differs from another: versions, settings, environment, model and curves",
        "Exits 0 if no difference is found, and 1 if one is.",
    )
    _add_recording(compare, "a recording, and optionally a second to compare it with")
    compare.add_argument("--other-run", metavar="RUN", help="the run to compare with (default: the one before)")

    for name, purpose, default in (
        ("report", "write a report: self-contained HTML, or with -o report.md a bug report", "report.html"),
        ("notebook", "write a post-mortem notebook for a run", "post-mortem.ipynb"),
        ("export", "write a timeline for Perfetto", "trace.json"),
        ("bundle", "pack a run into one file that is safe to publish", "run.zip"),
    ):
        writer = command(name, purpose)
        _add_recording(writer)
        writer.add_argument("-o", "--output", default=default, metavar="FILE", help=f"default: {default}")
        if name in ("report", "bundle"):
            _add_keep_all(writer)
        if name == "export":
            writer.add_argument("--steps", metavar="A-B", help="only these steps, such as 100-110 (default: all)")
            writer.add_argument("--ranks", metavar="LIST", help="only these ranks, such as 0-3,17 (default: all)")

    upload = command("upload", "send a run's report and bundle to Weights & Biases, as an Artifact")
    _add_recording(upload)
    _add_keep_all(upload)
    upload.add_argument("--project", help="default: that of the job's own W&B run, or wandb's own default")
    upload.add_argument("--entity", help="default: likewise")

    check = command(
        "check",
        "check a job's configuration and versions before it runs, or a checkpoint",
        "Exit codes and JSON are those of explain.",
    )
    check.add_argument(
        "configs",
        nargs="*",
        metavar="CONFIG",
        help="DeepSpeed JSON, accelerate YAML or TRL YAML, of one job; a checkpoint's folder; or both",
    )
    check.add_argument(
        "--ranks", type=int, metavar="N", help="the number of ranks (default: accelerate's num_processes)"
    )
    check.add_argument("--model", metavar="PATH", help="a model's config.json, or its folder: gives the memory floor")
    check.add_argument("--device-memory", type=float, metavar="GIB", help="of one GPU, to set the floor against")
    check.add_argument("--dataset-size", type=int, metavar="ROWS", help="the number of training examples")
    check.add_argument(
        "--assume",
        action="append",
        default=[],
        metavar="LIBRARY==VERSION",
        help="use this version, not the installed one",
    )
    check.add_argument("--json", action="store_true", help="print JSON, for programs")

    rules = command("rules", "list the known symptoms and causes, or describe one")
    rules.add_argument("code", nargs="?", metavar="CODE")

    demo = command("demo", "watch a small job be rehearsed, fail, be explained and run fixed, on the CPU")
    demo.add_argument("folder", nargs="?", default="zerowatch-demo", help="where it works (default: ./zerowatch-demo)")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code: int = importlib.import_module(f"{__name__}.{arguments.command}").main(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Refusal, OSError) as error:
        say(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    return code
