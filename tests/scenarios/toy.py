"""Tiny models, data and set-up shared by the scripts. Nothing here is at fault."""

import gc
import os
import sys
from datetime import timedelta
from pathlib import Path

import deepspeed
import torch
import torch.nn.functional as F
from torch import nn

FIXED = "--fixed" in sys.argv
RANK = int(os.environ.get("RANK", 0))
TIMEOUT = timedelta(seconds=int(os.environ.get("PG_TIMEOUT", 12)))
DEVICE = os.environ.get("DS_ACCELERATOR", "cpu")
OUT = Path("out")
V, D = 64, 32
os.environ.setdefault("LOCAL_SIZE", os.environ.get("WORLD_SIZE", "1"))  # else old DeepSpeed runs numactl
deepspeed.ops.__compatible_ops__ = {"deepspeed_shm_comm": False}  # for inference only; a minute of compiling
LOUD_TRACE = {} if deepspeed.__version__.startswith("0.15") else {"log_trace_cache_warnings": True}


def share_one_gpu():
    """NCCL refuses two ranks on one GPU only if it takes them for being on one host."""
    os.environ.update(NCCL_HOSTID=f"rank-{RANK}", LOCAL_RANK="0", NCCL_SOCKET_IFNAME="lo", NCCL_NET="Socket")
    os.environ.update(NCCL_IB_DISABLE="1", NCCL_MNNVL_ENABLE="0", NCCL_NVLS_ENABLE="0", NCCL_RAS_ENABLE="0")
    os.environ["NCCL_MULTI_RANK_GPU_ENABLE"] = "1"


def setup():
    gc.freeze()  # DeepSpeed runs a dozen full collections while it starts
    if DEVICE == "cuda":
        share_one_gpu()
    deepspeed.init_distributed("nccl" if DEVICE == "cuda" else "gloo", timeout=TIMEOUT)
    OUT.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)


def config(gas=1, **zero):
    # Threshold 0 makes tiny weights behave like big ones (by default they would stay gathered).
    return {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_accumulation_steps": gas,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": 3,
            "stage3_param_persistence_threshold": 0,
            "reduce_bucket_size": 100_000,
            **LOUD_TRACE,
            **zero,
        },
    }


def make_engine(model, cfg=None):
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    return deepspeed.initialize(model=model, optimizer=optimizer, config=cfg or config())[0]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(D), nn.Linear(D, 2 * D), nn.Linear(2 * D, D)

    def forward(self, h):
        return h + self.down(F.gelu(self.up(self.norm(h))))


class TinyLM(nn.Module):
    def __init__(self, layers=2):
        super().__init__()
        self.embed = nn.Embedding(V, D)
        self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
        self.head = nn.Linear(D, V, bias=False)

    def forward(self, ids):
        return self.head(self.blocks(self.embed(ids)))


def batch(step, length=8, size=2):
    return torch.randint(3, V, (size, length), generator=torch.Generator().manual_seed(100 * step + RANK))


def lm_loss(logits, ids):
    return F.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())


def update(engine, loss):
    engine.backward(loss)
    engine.step()


def train(engine, steps):
    for step in range(steps):
        ids = batch(step)
        update(engine, lm_loss(engine(ids), ids))


def log(message):
    sys.stdout.write(f"[rank{RANK}] {message}\n")


def done():
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()
    log("DONE")


def hf_config(**extra):
    from transformers import Qwen2Config

    return Qwen2Config(
        vocab_size=V,
        hidden_size=D,
        intermediate_size=2 * D,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=2,
        pad_token_id=0,
        eos_token_id=1,
        **extra,
    )


def hf_model(**extra):
    from transformers import AutoModelForCausalLM

    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(hf_config(**extra))


def tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = ["<pad>", "<eos>", "<unk>"] + [f"w{i}" for i in range(V - 3)]
    core = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>", padding_side="left"
    )


def texts(count, words=6):
    return [" ".join(f"w{(7 * i + j) % (V - 3)}" for j in range(words + i % 3)) for i in range(count)]


def accelerate_setup():
    """Without this, accelerate does not pick DeepSpeed on a CPU-only machine."""
    from accelerate import PartialState

    gc.freeze()
    os.environ["ACCELERATE_USE_DEEPSPEED"] = "true"
    PartialState(backend="gloo", timeout=TIMEOUT)


def trainer_args(**extra):
    ds = config(gas="auto", stage3_gather_16bit_weights_on_model_save=True)
    ds.update(train_micro_batch_size_per_gpu="auto", train_batch_size="auto")
    return {
        "output_dir": str(OUT),
        "deepspeed": ds,
        "accelerator_config": {"use_configured_state": True},
        "per_device_train_batch_size": 2,
        "max_steps": 4,
        "bf16": False,
        "report_to": [],
        "save_strategy": "no",
        "disable_tqdm": True,
        "dataloader_pin_memory": False,
        **extra,
    }
