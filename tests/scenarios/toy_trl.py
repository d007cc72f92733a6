"""Tiny offline model, tokenizer and CPU bootstrap for the cases that also run on old stacks."""

import gc
import os
import sys

import deepspeed
import torch
from accelerate import PartialState
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen2Config, Qwen2ForCausalLM

FIXED = "--fixed" in sys.argv
RANK = int(os.environ.get("RANK", 0))


def flag(name):
    return f"--{name}" in sys.argv


def option(name, default):
    """The value of --name=value, in the type of the default."""
    given = [a.partition("=")[2] for a in sys.argv if a.startswith(f"--{name}=")]
    return type(default)(given[-1]) if given else default


def bootstrap():
    """Join the gloo group as a DeepSpeed job; Trainer would otherwise fall back to one process or DDP."""
    os.environ["ACCELERATE_USE_DEEPSPEED"] = "true"
    os.environ["LOCAL_SIZE"] = os.environ["WORLD_SIZE"]  # else old DeepSpeed shells out to numactl
    deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}  # for inference only; a minute of compiling
    gc.freeze()  # DeepSpeed runs a dozen full collections while it starts
    state = PartialState(backend="gloo")
    assert state.num_processes == int(os.environ["WORLD_SIZE"]), state
    return state


def zero3(**extra):
    return {
        "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0},
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "train_batch_size": "auto",
        "zero_allow_untested_optimizer": True,
        **extra,
    }


def trainer_args(**extra):
    return {
        "output_dir": "out",
        "report_to": [],
        "bf16": False,
        "accelerator_config": {"use_configured_state": True},
        "deepspeed": zero3(),
        "save_strategy": "no",
        "disable_tqdm": True,
        "per_device_train_batch_size": 2,
        **extra,
    }


def tokenizer():
    words = ["<pad>", "<eos>", "<unk>"] + [f"w{i}" for i in range(61)]
    core = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(
        tokenizer_object=core,
        pad_token="<pad>",
        eos_token="<eos>",
        unk_token="<unk>",
        padding_side="left",
        model_input_names=["input_ids", "attention_mask"],
    )


def model(layers=2, **extra):
    torch.manual_seed(0)
    return Qwen2ForCausalLM(
        Qwen2Config(
            **{
                "vocab_size": 64,
                "hidden_size": 16,
                "intermediate_size": 32,
                "num_hidden_layers": layers,
                "num_attention_heads": 2,
                "num_key_value_heads": 2,
                "tie_word_embeddings": True,
                "pad_token_id": 0,
                "eos_token_id": 1,
                **extra,
            }
        )
    )


def saved_model(name, **extra):
    """Save a tiny model and return its folder. Call before building TrainingArguments, which turns zero.Init on."""
    path = os.path.join(trainer_args()["output_dir"], f"{name}-rank{RANK}")
    model(**extra).save_pretrained(path)
    tokenizer().save_pretrained(path)
    return path


def prompts(n):
    return Dataset.from_dict({"prompt": [f"w{i % 60} w{i % 60 + 1}" for i in range(n)]})


def token_rows(n):
    rows = [[3 + (i + j) % 60 for j in range(6)] for i in range(n)]
    return Dataset.from_dict({"input_ids": rows, "attention_mask": [[1] * 6] * n, "labels": rows})


def length_reward(completions, **_):
    return [float(len(c)) for c in completions]


def finished(engine=None, **facts):
    if engine is not None:  # a run that quietly was not ZeRO-3 proves nothing
        assert engine.zero_optimization_stage() == 3
        facts.update(engine_steps=engine.global_steps, micro_steps=engine.micro_steps)
    print(f"FINISHED rank={RANK}/{os.environ.get('WORLD_SIZE', 1)} {facts}", flush=True)
    if torch.distributed.is_initialized():  # else gloo's threads now and then abort the exiting process
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
