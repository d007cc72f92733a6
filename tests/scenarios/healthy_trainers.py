"""Healthy: one of TRL's trainers, by --kind, each with evaluation, checkpoints and activation checkpointing."""

import toy_trl as toy
import trl
from accelerate.state import AcceleratorState
from datasets import Dataset
from peft import LoraConfig
from transformers import AutoModelForSequenceClassification

kind, folder = toy.option("kind", "dpo"), toy.saved_model("base")
toy.bootstrap()
words = [f"w{i} w{i + 1} w{i + 2}" for i in range(20)]
pairs = {"prompt": words, "chosen": [f" {text}" for text in words[::-1]], "rejected": [" w9 w9"] * 20}
config = toy.zero3(optimizer={"type": "AdamW", "params": {"lr": "auto", "torch_adam": True}})
config["zero_optimization"]["stage3_gather_16bit_weights_on_model_save"] = kind != "reward"
options = {"max_steps": 4, "eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "save_steps": 2}
options |= {"gradient_checkpointing": True, "gradient_accumulation_steps": 2, "deepspeed": config}
extra, model = {}, folder

if kind == "dpo":
    Trainer, Config, rows = trl.DPOTrainer, trl.DPOConfig, pairs
elif kind == "kto":
    rows = {"prompt": words, "completion": pairs["chosen"], "label": [i % 2 == 0 for i in range(20)]}
    Trainer, Config = trl.KTOTrainer, trl.KTOConfig
elif kind == "reward":
    Trainer, Config, rows = trl.RewardTrainer, trl.RewardConfig, pairs
    model = AutoModelForSequenceClassification.from_pretrained(folder, num_labels=1)
else:
    Trainer, Config, rows = trl.SFTTrainer, trl.SFTConfig, {"text": words}
if kind in ("dpo", "kto") and trl.__version__.startswith("0."):  # it cannot copy a partitioned model
    extra["ref_model"] = folder
if kind == "lora":
    extra["peft_config"] = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    options["gradient_checkpointing_kwargs"] = {"use_reentrant": True}
if kind == "offload":
    config["zero_optimization"] |= {"offload_param": {"device": "cpu"}, "offload_optimizer": {"device": "cpu"}}
    config["zero_force_ds_cpu_optimizer"] = False

data = Dataset.from_dict(rows)
for attempt in range(1 + (kind == "resume")):
    AcceleratorState._reset_state()  # as a new process would find it
    args = Config(**toy.trainer_args(**options))
    trainer = Trainer(
        model, args=args, processing_class=toy.tokenizer(), train_dataset=data, eval_dataset=data, **extra
    )
    trainer.train(resume_from_checkpoint="out/checkpoint-2" if attempt else None)
trainer.save_model()
toy.finished(trainer.model_wrapped)
