"""The `zerowatch` command. Each subcommand imports what it needs only when it runs."""

from __future__ import annotations

import importlib
import io
import os
import sys
from collections.abc import Sequence

from zerowatch._cli.parser import build_parser
from zerowatch._console import say
from zerowatch._errors import Refusal


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser()[0].parse_args(argv)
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
