"""Save after training, on the main process: with save_pretrained, --safetensors, or a PEFT --adapter."""

import contextlib
import glob

import deepspeed
import toy_trl as toy
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import Trainer, TrainingArguments

toy.bootstrap()
model = toy.model()
if toy.flag("adapter"):
    model = get_peft_model(model, LoraConfig(r=2, target_modules=["q_proj"]))
config = toy.zero3(optimizer={"type": "AdamW", "params": {"lr": "auto", "torch_adam": True}})
args = TrainingArguments(**toy.trainer_args(max_steps=2, deepspeed=config))
trainer = Trainer(model, args, train_dataset=toy.token_rows(8))
trainer.train()
with deepspeed.zero.GatheredParameters(list(model.parameters()), enabled=toy.FIXED):
    if toy.RANK == 0 and toy.flag("safetensors"):
        save_file({"norm.weight": model.state_dict()["model.norm.weight"].clone()}, "out/norm.safetensors")  # blame
    elif toy.RANK == 0:
        with contextlib.suppress(RuntimeError):  # some versions take the empty weights for tied ones, and refuse
            model.save_pretrained("out/final")  # blame
if toy.RANK == 0:
    saved = [
        tensor for file in glob.glob("out/**/*.safetensors", recursive=True) for tensor in load_file(file).values()
    ]
    print(f"EVIDENCE {sum(tensor.numel() for tensor in saved)} elements were saved")
toy.finished(trainer.model_wrapped)
