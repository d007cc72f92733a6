"""`zerowatch demo`"""

from __future__ import annotations

import importlib.resources
import importlib.util
import os
import socket
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._errors import UnreadableInput
from zerowatch._output.terminal import render
from zerowatch._read.run import find_runs

_NEEDS = ("torch", "deepspeed", "transformers", "accelerate", "trl", "datasets")
_ENVIRONMENT = {
    "ZEROWATCH": "1",
    "DS_ACCELERATOR": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "PYTHONWARNINGS": "ignore::FutureWarning",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def _environment(folder: Path) -> dict[str, str]:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    return {**os.environ, "PATH": path, "ZEROWATCH_DIR": str(folder / "zerowatch-runs")}


def _launch(folder: Path, *flags: str) -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    print(f"$ ZEROWATCH=1 torchrun --nproc-per-node 2 train.py {' '.join(flags)}\n", flush=True)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    environment = {**_environment(folder), **_ENVIRONMENT}
    return subprocess.run(
        [*launcher, f"--master-port={port}", "train.py", *flags], cwd=folder, env=environment
    ).returncode


def _rehearse(folder: Path) -> None:
    words = ["rehearse", "--", "torchrun", "--nproc-per-node", "8", "train.py"]
    print(f"$ zerowatch {' '.join(words)}\n", flush=True)
    subprocess.run([sys.executable, "-m", "zerowatch", *words], cwd=folder, env=_environment(folder))


def main(arguments: Namespace) -> int:
    if missing := [name for name in _NEEDS if importlib.util.find_spec(name) is None]:
        raise UnreadableInput(
            f"the demo needs {', '.join(missing)}. In a clone, run `make demo`, or: pip install '.[demo]'"
        )
    folder = Path(arguments.folder).absolute()
    script = folder / "train.py"
    source = importlib.resources.files("zerowatch._demo").joinpath("train.py").read_text()
    if script.exists() and script.read_text() != source:
        raise UnreadableInput(
            f"{script} is not the demo's own, and is left as it is. Name another folder: zerowatch demo FOLDER"
        )
    folder.mkdir(parents=True, exist_ok=True)
    script.write_text(source)
    recordings = str(folder / "zerowatch-runs")

    print(f"=== 1 of 3: a rehearsal of a TRL job with a bug, as if for 8 GPUs, in {arguments.folder} (about 20 s) ===")
    _rehearse(folder)
    print("\n=== 2 of 3: the same job really run, on two CPU ranks, and recorded ===")
    if _launch(folder) == 0 or not (broken := diagnose_run(find_runs([recordings])[-1])).findings[0].cause:
        print("\nThe job did not fail as the demo expects. `make demo` runs it on the versions that are tested.")
        return 1
    print("\n=== 3 of 3: the same job, with that fix ===")
    code = _launch(folder, "--fixed")
    print(f"\n{render(diagnose_run(find_runs([recordings])[-1]))}")
    assert broken.run is not None
    print(f"\nTo read about the failure again: zerowatch explain {arguments.folder}/zerowatch-runs/{broken.run.name}")
    return code
