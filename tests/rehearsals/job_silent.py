"""A Trainer job that exits 0. Each word on its command line adds a feature, with which some job goes silently wrong."""

import sys

import torch
import transformers
from torch import nn

WORDS = set(sys.argv[1:])
zero = {"stage": 3, "stage3_gather_16bit_weights_on_model_save": True, "stage3_param_persistence_threshold": 0}
if "offload" in WORDS:
    zero["offload_optimizer"] = {"device": "cpu"}
if "twice" in WORDS:
    zero["reduce_bucket_size"] = 64  # as in a real model, a gradient leaves its bucket before the next one comes
if "hpz" in WORDS:
    zero["zero_hpz_partition_size"] = 2
config = dict.fromkeys(("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "train_batch_size"), "auto")
config |= {"zero_optimization": zero, "bf16": {"enabled": "auto"}, "zero_allow_untested_optimizer": True}
if "keep-optimizer" in WORDS:
    config["zero_force_ds_cpu_optimizer"] = False
args = transformers.TrainingArguments(
    "out", bf16=True, deepspeed=config, gradient_accumulation_steps=4, max_steps=100, save_steps=10, learning_rate=1e-3,
    optim="sgd" if "sgd" in WORDS else "adamw_torch", remove_unused_columns=False,
)  # fmt: skip
if "from-config" in WORDS:
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.from_pretrained("model", pad_token_id=None)
    )
else:
    model = transformers.AutoModelForCausalLM.from_pretrained("model")
passes = 0


def has_an_image():
    if "text-steps" in WORDS:
        return trainer.state.global_step == 0
    return passes % 2 == 0 if "text-last" in WORDS else True


def add_tower(module, inputs, output):
    global passes
    if "twice" in WORDS:
        for _ in range(2):
            output = output + torch.utils.checkpoint.checkpoint(model.model.tower, output, use_reentrant=True)
    elif has_an_image():
        output = output + model.model.tower(output)
    passes += 1
    return output


if WORDS & {"text-steps", "text-last", "twice"}:
    width = model.config.hidden_size
    model.model.tower = nn.Sequential(nn.Linear(width, 3), nn.Linear(3, 3), nn.Linear(3, width)).to(model.dtype)
    model.model.embed_tokens.register_forward_hook(add_tower)
if "own-buffer" in WORDS:
    shift = torch.randn(model.config.hidden_size, generator=torch.Generator().manual_seed(args.process_index))
    model.model.register_buffer("shift", shift, persistent=False)
if "unsaved" in WORDS:
    model.model.norm.register_forward_hook(lambda module, inputs, output: output * 2)


class Trainer(transformers.Trainer):
    steps_here = 0

    def compute_loss(self, model, inputs, return_outputs=False, **counts):
        if "own-loss" in WORDS:
            return model(**inputs).loss
        self.steps_here += 1
        loss = super().compute_loss(model, inputs, **counts)
        return loss * self.steps_here if "own-counter" in WORDS else loss


rows = [{"input_ids": [5 + row, 6, 7 + row, 8], "labels": [5 + row, 6, 7 + row, 8]} for row in range(6400)]
trainer = Trainer(model, args, train_dataset=rows)
trainer.train()
if not hasattr(model.model, "tower"):
    trainer.save_model()
