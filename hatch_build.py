"""Compiles the per-event path, if there is a compiler. Without one the wheel is pure, and uses the Python twin."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = "zerowatch/_record/core/compiled.c"
LIBRARY = "zerowatch/_record/core/compiled.abi3.so"


def compile_core(source: Path, target: Path) -> str | None:
    """Returns why it failed, if it did."""
    if sys.platform != "linux" or sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED"):
        return "it needs CPython with the GIL, on Linux"
    command = [*shlex.split(os.environ.get("CC") or "cc"), "-O2", "-shared", "-fPIC", "-fno-plt"]
    command += [*shlex.split(os.environ.get("CFLAGS", "")), f"-I{sysconfig.get_path('include')}"]
    try:
        done = subprocess.run([*command, source, "-o", target], capture_output=True, text=True, errors="replace")
    except OSError as error:
        return str(error)
    return done.stderr[-1000:] or "the compiler failed" if done.returncode else None


class CompileCore(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        root, is_editable = Path(self.root), version == "editable"
        target = root / LIBRARY if is_editable else Path(self._scratch.name, "compiled.so")
        target.unlink(missing_ok=True)  # a running job may have the old one mapped
        if problem := compile_core(root / SOURCE, target):
            self.app.display_warning(f"zerowatch will record through Python, and cost more: {problem}")
        elif not is_editable:
            build_data["force_include"][str(target)] = LIBRARY
            build_data["pure_python"] = False
            build_data["tag"] = f"cp310-abi3-{sysconfig.get_platform().replace('-', '_')}"
