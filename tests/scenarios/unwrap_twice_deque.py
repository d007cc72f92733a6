"""trl#2304: a PPO-style loop that enters unwrap_model_for_generation twice: pop from an empty deque.

Controls: --no-scoring (two contexts, no forward between them), --only-second (one context, after the forward).
"""

import torch
import toy_trl as toy
from accelerate import Accelerator, DeepSpeedPlugin
from trl.models.utils import unwrap_model_for_generation


class PolicyWithValue(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.policy = toy.model()
        self.value = torch.nn.Linear(64, 1)
        self.config = self.policy.config
        self.is_gradient_checkpointing = self.is_activation_checkpointing = False  # read by newer TRL
        self.activation_checkpointing_enable = self.activation_checkpointing_disable = None

    def forward(self, ids):
        return self.value(self.policy(ids).logits).mean()


def rollout(unwrapped, ids):
    return unwrapped.policy.generate(ids, attention_mask=torch.ones_like(ids), min_new_tokens=3, max_new_tokens=3)


toy.bootstrap()
config = toy.zero3(train_micro_batch_size_per_gpu=2, gradient_accumulation_steps=1)
accelerator = Accelerator(deepspeed_plugin=DeepSpeedPlugin(hf_ds_config=config, zero3_init_flag=False))
model = PolicyWithValue()
model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), lr=1e-3))
model.train()
first = queries = torch.randint(3, 64, (2, 4))

for step in range(3):
    if toy.FIXED:  # the reporter's remedy: one context, and the scoring forward inside it
        with torch.no_grad(), unwrap_model_for_generation(model, accelerator) as unwrapped:
            first = rollout(unwrapped, queries)
            baseline = unwrapped(first)
            second = rollout(unwrapped, first)
    else:
        if not toy.flag("only-second"):
            with unwrap_model_for_generation(model, accelerator) as unwrapped:
                first = rollout(unwrapped, queries)
        with torch.no_grad():
            baseline = 0.0 if toy.flag("no-scoring") else model(first)  # recorded under the current module ids
        with unwrap_model_for_generation(model, accelerator) as unwrapped:  # blame
            second = rollout(unwrapped, first)
    loss = (model(second) - baseline - 1) ** 2
    accelerator.backward(loss)
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step} done", flush=True)
toy.finished(model)
