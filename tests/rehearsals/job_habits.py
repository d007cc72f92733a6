"""A sound job, with habits that shrinking must not turn into faults."""

import glob
import shutil

import wandb
from datasets import load_dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import SFTConfig, SFTTrainer

config = dict.fromkeys(("train_micro_batch_size_per_gpu", "gradient_accumulation_steps"), "auto")
config |= {"zero_optimization": {"stage": 3, "stage3_gather_16bit_weights_on_model_save": True}}
config["bf16"] = {"enabled": True}
config["optimizer"] = {"type": "AdamW", "params": {"lr": 2e-5}}
config["scheduler"] = {
    "type": "WarmupDecayLR",
    "params": {"warmup_max_lr": 2e-5, "warmup_num_steps": 100, "total_num_steps": 500},
}
args = SFTConfig(
    "out", deepspeed=config, max_steps=500, warmup_steps=100, learning_rate=2e-5, save_steps=100, report_to="wandb"
)
rows = load_dataset("stories")["train"].filter(lambda row: row["text"].startswith(("t18 ", "t35 ")))


class Log(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.is_world_process_zero:
            wandb.log({"name": wandb.run.name})


trainer = SFTTrainer(
    "model", args, train_dataset=rows, peft_config=LoraConfig(task_type="CAUSAL_LM"), callbacks=[Log()]
)
trainer.train()
trainer.save_model()
if trainer.is_world_process_zero():
    for folder in glob.glob("out/checkpoint-*"):
        shutil.rmtree(folder)
