"""Prints the time and the peak memory of rehearsing TRL's SFT script for a 7B model. Linux only."""

import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from tests.rehearsals.workspace import environment, lay_out

COMMAND = (
    "trl sft --accelerate_config zero3.yaml --model_name_or_path model --dataset_name stories --output_dir out "
    "--bf16 true --gradient_accumulation_steps 4 --eval_strategy steps --eval_steps 10 --save_steps 10"
)


def memory_of(process):
    """Forked ranks share pages, which the proportional size counts once."""
    try:
        return sum(each.memory_full_info().pss for each in (process, *process.children(recursive=True)))
    except psutil.Error:
        return 0


if __name__ == "__main__":
    for options in (["--no-references"], []):
        with tempfile.TemporaryDirectory() as folder:
            work = lay_out(Path(folder, "work"))
            began = time.monotonic()
            words = ["zerowatch", "rehearse", *options, "--", *COMMAND.split()]
            process = psutil.Popen(words, cwd=work, env=environment(work), stdout=subprocess.DEVNULL)
            peak = 0
            while process.poll() is None:
                peak = max(peak, memory_of(process))
                time.sleep(0.5)
            print(f"{options}: exit {process.returncode}, {time.monotonic() - began:.0f} s, {peak / 1e9:.1f} GB")
