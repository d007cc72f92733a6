"""trl#2851: generate() under ZeRO-3 with no KV cache, rank 1 finishing first: 1034 vs 1035 in the rotary embedding.

Nobody asks for synced_gpus: generate() turns it on under ZeRO-3. The token ban only decides when each rank ends.
Controls: --gap=N (tokens by which rank 0 outlasts rank 1), --cache-only, --no-sync.
"""

import torch
import toy_trl as toy
from accelerate import Accelerator, DeepSpeedPlugin
from transformers.integrations import HfDeepSpeedConfig
from trl.models.utils import unwrap_model_for_generation

toy.bootstrap()
model = toy.model()
config = toy.zero3(train_micro_batch_size_per_gpu=1, gradient_accumulation_steps=1, train_batch_size=2)
keep_alive = HfDeepSpeedConfig(config)  # what TrainingArguments(deepspeed=...) or zero3_init_flag: true does
accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False))
model.gradient_checkpointing_enable(gradient_checkpointing_kwargs={"use_reentrant": False})
model, _ = accelerator.prepare(model, torch.optim.AdamW(model.parameters()))
model.train()

prompt = torch.randint(3, 64, (1, 1030))
answer_length = 4 if toy.RANK == 1 else 4 + toy.option("gap", 4)


def allowed_tokens(_, ids):
    return [1] if len(ids) + 1 >= prompt.shape[1] + answer_length else list(range(3, 64))


options = {"attention_mask": torch.ones_like(prompt), "max_new_tokens": 16, "prefix_allowed_tokens_fn": allowed_tokens}
if toy.flag("no-sync"):
    options["synced_gpus"] = False
with unwrap_model_for_generation(model, accelerator) as unwrapped:
    if toy.FIXED:  # a real KV cache needs both: checkpointing in train mode switches the cache off again
        unwrapped.eval()
        out = unwrapped.generate(prompt, use_cache=True, **options)
        unwrapped.train()
    else:
        out = unwrapped.generate(prompt, use_cache=toy.flag("cache-only"), **options)  # blame
toy.finished(model, length=out.shape[1])
