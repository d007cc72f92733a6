"""The commands and their options. docs/reference.md has its tables from here."""

from __future__ import annotations

import argparse
import textwrap
from collections.abc import Callable

from zerowatch._version import VERSION

GROUPS = {
    "before the job": ("rehearse", "bisect", "check", "demo"),
    "during the job": ("run", "status", "attach"),
    "after the job": ("explain", "profile", "runs", "compare", "diff", "notebook", "rules"),
    "sharing": ("report", "bundle", "export", "upload"),
}
# It takes a command's name, its purpose, and what its help ends with.
_NewCommand = Callable[..., argparse.ArgumentParser]


def _add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")


def _add_verbose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="also show what does not bear on the fix")


def _add_fail_on(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--fail-on",
        choices=("error", "warning"),
        default=default,
        help=f"exit with 1 at a finding of this severity or worse (default: {default})",
    )


def _add_verdict(parser: argparse.ArgumentParser) -> None:
    _add_json(parser)
    _add_verbose(parser)
    _add_fail_on(parser, "error")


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
    parser.add_argument(
        "--ranks", type=int, metavar="N", help="the number of ranks of the real job (default: as the command asks)"
    )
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
    _add_json(parser)
    _add_verbose(parser)
    parser.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def _add_running(command: _NewCommand) -> None:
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
    _add_fail_on(rehearse, "warning")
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
        help="a recording of the real failure, to confirm that it is the same one",
    )
    bisect.add_argument("--run", metavar="RUN", help="which of the recording's runs: its name, or its number from 1")
    _add_experiment(bisect)


def _add_reading(command: _NewCommand) -> None:
    explain = command(
        "explain",
        "say why a job failed",
        "Exits 0 with no error finding, 1 with one, and 2 if it cannot read its input.",
    )
    _add_recording(explain, "recordings, or logs: files, archives, notebooks, folders, or - for standard input")
    form = explain.add_mutually_exclusive_group()
    form.add_argument("--brief", action="store_true", help="print one page of Markdown with all that a fix takes")
    form.add_argument("--json", action="store_true", help="print JSON, for programs")
    _add_verbose(explain)
    _add_fail_on(explain, "error")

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
    _add_verdict(attach)

    status = command("status", "show what each rank of a job is doing")
    _add_recording(status)
    status.add_argument("--watch", action="store_true", help="keep the table up to date until the job ends")

    diff = command(
        "diff",
        "compare a step's module trace with another step's, rank's or run's",
        "Exits 0 if they are the same, and 1 if not.",
    )
    _add_recording(diff, "a recording, and optionally a second to compare it with")
    diff.add_argument("--step", type=int, help="the step to look at (default: that of the finding, or the last)")
    diff.add_argument("--rank", type=int, help="the rank to look at (default: the one at fault)")
    diff.add_argument("--other-step", type=int, metavar="STEP", help="the step to compare with")
    diff.add_argument("--other-rank", type=int, metavar="RANK", help="the rank to compare with")

    profile = command("profile", "show where a job's time and memory go, while it runs or afterwards")
    _add_recording(profile)
    profile.add_argument("--rank", type=int, help="only this rank")

    runs = command("runs", "list the runs in a folder")
    runs.add_argument(
        "paths", nargs="*", metavar="PATH", help="a folder of recordings (default: $ZEROWATCH_DIR, or ./zerowatch-runs)"
    )

    compare = command(
        "compare",
        "say how a run differs from another: model, data, code, settings, versions and curves",
        "Exits 0 if no difference is found, and 1 if one is.",
    )
    _add_recording(compare, "a recording, and optionally a second to compare it with")
    compare.add_argument("--other-run", metavar="RUN", help="the run to compare with (default: the one before)")

    _add_verbose(compare)
    for parser in (status, diff, profile, runs, compare):
        _add_json(parser)


def _add_sharing(command: _NewCommand) -> None:
    for name, purpose, default in (
        ("report", "write a report: self-contained HTML, or with -o report.md a bug report", "report.html"),
        ("notebook", "write a post-mortem notebook for a run", "post-mortem.ipynb"),
        ("export", "write a timeline for Perfetto", "trace.json"),
        ("bundle", "pack a run into one file that is safe to publish", "run.zip"),
    ):
        writer = command(name, purpose)
        _add_recording(writer)
        writer.add_argument(
            "-o", "--output", default=default, metavar="FILE", help=f"the file to write (default: {default})"
        )
        if name in ("report", "bundle"):
            _add_keep_all(writer)
        if name == "export":
            writer.add_argument("--steps", metavar="A-B", help="only these steps, such as 100-110 (default: all)")
            writer.add_argument("--ranks", metavar="LIST", help="only these ranks, such as 0-3,17 (default: all)")

    upload = command("upload", "send a run's report and bundle to Weights & Biases, as an Artifact")
    _add_recording(upload)
    _add_keep_all(upload)
    upload.add_argument("--project", help="the W&B project (default: that of the job's own run)")
    upload.add_argument("--entity", help="the W&B entity (default: that of the job's own run)")


def _add_checks(command: _NewCommand) -> None:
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
    check.add_argument(
        "--device-memory", type=float, metavar="GIB", help="the memory of one GPU, to set the floor against"
    )
    check.add_argument("--dataset-size", type=int, metavar="ROWS", help="the number of training examples")
    check.add_argument(
        "--assume",
        action="append",
        default=[],
        metavar="LIBRARY==VERSION",
        help="use this version, not the installed one",
    )
    _add_verdict(check)

    rules = command("rules", "list the known symptoms and causes, or describe one")
    rules.add_argument("code", nargs="?", metavar="CODE", help="such as module-divergence")
    _add_json(rules)

    demo = command("demo", "watch a small job be rehearsed, fail, be explained and run fixed, on the CPU")
    demo.add_argument("folder", nargs="?", default="zerowatch-demo", help="where it works (default: ./zerowatch-demo)")


def build_parser() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The whole, and each command's own."""
    parser = argparse.ArgumentParser(
        prog="zerowatch",
        description="Rehearse a DeepSpeed ZeRO-3 job, record it, and explain why it failed.",
        usage="zerowatch COMMAND ...",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"zerowatch {VERSION}")
    commands = parser.add_subparsers(
        dest="command", required=True, metavar="COMMAND", prog="zerowatch", help=argparse.SUPPRESS
    )
    purposes = {}

    def command(name: str, purpose: str, epilog: str | None = None) -> argparse.ArgumentParser:
        purposes[name] = purpose
        return commands.add_parser(name, description=f"{purpose[0].upper()}{purpose[1:]}.", epilog=epilog)

    for add in (_add_running, _add_reading, _add_sharing, _add_checks):
        add(command)
    lines = []
    for title, names in GROUPS.items():
        lines += ["", f"{title}:"]
        lines += [
            textwrap.fill(purposes[name], 100, initial_indent=f"  {name:10}", subsequent_indent=" " * 12)
            for name in names
        ]
    parser.epilog = "\n".join([*lines[1:], "", "zerowatch COMMAND --help lists a command's options."])
    return parser, dict(commands.choices)
