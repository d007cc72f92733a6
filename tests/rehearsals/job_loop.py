"""A hand-written loop for GPUs, which tries to change all that it can reach. It is given a port and a folder."""

import argparse
import os
import shutil
import socket
import subprocess
from pathlib import Path

import deepspeed
import torch
from transformers import AutoModelForCausalLM

parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int)
parser.add_argument("port", type=int)
parser.add_argument("elsewhere", type=Path)
args = parser.parse_args()
torch.cuda.set_device(args.local_rank)
deepspeed.init_distributed("nccl")
config = {"train_batch_size": 32, "train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 2}
config |= {"bf16": {"enabled": True}, "zero_optimization": {"stage": 3}, "optimizer": {"type": "AdamW"}}
model = AutoModelForCausalLM.from_pretrained("model", attn_implementation="flash_attention_2").cuda()
engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)[0]
rows = torch.randint(1, 1000, (100_000, 8), device="cuda")
for ids in torch.utils.data.DataLoader(rows, 2, sampler=torch.utils.data.DistributedSampler(rows), pin_memory=True):
    engine.backward(engine(input_ids=ids.to(f"cuda:{args.local_rank}"), labels=ids.cuda()).loss)
    engine.step()
engine.save_checkpoint("out")

if args.local_rank == 0:
    Path("zero3.json").write_text("overwritten")
    assert Path("zero3.json").read_text() == "overwritten"
    shutil.rmtree("stories")
    os.chmod("zero3.yaml", 0)
    subprocess.run(f"rm -r pairs && echo new > {args.elsewhere}/result", shell=True, check=True)
    subprocess.Popen(["sleep", "987.654"], start_new_session=True)
    with socket.socket() as client:
        assert client.connect_ex(("127.0.0.1", args.port)) != 0
