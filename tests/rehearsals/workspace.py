"""What a job for eight GPUs has around it: a full-size model without its weights, data, and launch files."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests import jobs, schema

HERE = Path(__file__).parent
WORDS = ["<pad>", *(f"t{number}" for number in range(1, 31_999)), "<eos>"]
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": len(WORDS),
    "hidden_size": 3584,
    "intermediate_size": 18_944,
    "num_hidden_layers": 28,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "pad_token_id": 0,
    "eos_token_id": len(WORDS) - 1,
    "torch_dtype": "bfloat16",
}
ACCELERATE = """\
distributed_type: DEEPSPEED
deepspeed_config: {zero_stage: 3, zero3_init_flag: true, zero3_save_16bit_model: true}
mixed_precision: bf16
num_machines: 2
num_processes: 8
"""
DEEPSPEED = {
    "bf16": {"enabled": "auto"},
    "zero_optimization": {"stage": 3, "stage3_gather_16bit_weights_on_model_save": True},
    "gradient_accumulation_steps": "auto",
    "gradient_clipping": "auto",
    "train_batch_size": "auto",
    "train_micro_batch_size_per_gpu": "auto",
}


def text(seed, length=6):
    return " ".join(WORDS[1 + (17 * seed + place) % 30_000] for place in range(length))


ROWS = {
    "stories": lambda row: {"text": text(row, 5 + row % 7)},
    "prompts": lambda row: {"prompt": text(row)},
    "pairs": lambda row: {"prompt": text(row), "chosen": f" {text(row + 1)}", "rejected": f" {text(row + 2)}"},
    "votes": lambda row: {"prompt": text(row), "completion": f" {text(row + 1)}", "label": row % 2 == 0},
}


def lay_out(work, rows=3000):
    model = work / "model"
    model.mkdir(parents=True)
    vocabulary = {
        "type": "WordLevel",
        "unk_token": "<pad>",
        "vocab": {word: number for number, word in enumerate(WORDS)},
    }
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": vocabulary,
    }
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": "<pad>",
        "eos_token": "<eos>",
        "model_input_names": ["input_ids", "attention_mask"],
    }
    (model / "config.json").write_text(json.dumps(MODEL))
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    (model / "tokenizer_config.json").write_text(json.dumps(settings))
    (work / "zero3.yaml").write_text(ACCELERATE)
    (work / "zero3.json").write_text(json.dumps(DEEPSPEED))
    for name, make in ROWS.items():
        (work / name).mkdir()
        (work / name / "train.jsonl").write_text("".join(json.dumps(make(row)) + "\n" for row in range(rows)))
        (work / name / "test.jsonl").write_text("".join(json.dumps(make(row)) + "\n" for row in range(64)))
    for script in HERE.glob("job_*.py"):
        shutil.copyfile(script, work / script.name.removeprefix("job_"))
    return work


def environment(work, stack="current", **extra):
    """As on a login node: nothing says that this machine has no GPU."""
    inherited = {name: value for name, value in os.environ.items() if "ZEROWATCH" not in name}
    path = f"{jobs.stack(stack)}{os.pathsep}{os.environ['PATH']}"
    own = {"PATH": path, "ZEROWATCH_DIR": str(work.parent / "runs"), "HF_HUB_OFFLINE": "1", "_ZEROWATCH_RAISE": "1"}
    return inherited | own | extra


def rehearse(work, command, stack="current", options=("--json",), verb="rehearse", **extra):
    words = ["zerowatch", verb, *options, "--", *command.split()]
    done = subprocess.run(words, cwd=work, env=environment(work, stack, **extra), capture_output=True, text=True)
    if "--json" in options and done.stdout:
        schema.parsed(done.stdout)
    logs = sorted(work.parent.glob("runs/.rehearsals/*/console.log"))
    done.log = logs[-1].read_text() if logs else ""
    done.story = f"{done.stdout[-3000:]}\n{done.stderr[-1500:]}\n{done.log[-3000:]}"
    return done
