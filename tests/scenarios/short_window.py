"""open-r1#299 without vLLM: copy the weights out once per Trainer step, as GRPO's _move_model_to_vllm does.

20 rows / 2 ranks / batch 2 = 5 micro-batches an epoch, accumulated 2 at a time: the last window is short.
Controls: --rows=N, --gas=N, --drop-last, --pass-engine, --mid-window, --untied.
"""

import toy_trl as toy
from transformers import Trainer, TrainerCallback, TrainingArguments
from trl.models.utils import unwrap_model_for_generation


class ExportWeights(TrainerCallback):
    def export(self, state):
        engine = trainer.model_wrapped
        print(
            f"export: trainer step {state.global_step}, engine step {engine.global_steps}, "
            f"micro-step {engine.micro_steps}",
            flush=True,
        )
        target = engine if toy.flag("pass-engine") else trainer.model
        with unwrap_model_for_generation(target, trainer.accelerator) as unwrapped:  # blame
            self.weights = {name: tensor.clone() for name, tensor in unwrapped.state_dict().items()}

    def on_step_begin(self, args, state, control, **_):
        if state.global_step > 0:
            self.export(state)

    def on_substep_end(self, args, state, control, **_):
        if toy.flag("mid-window"):
            self.export(state)


toy.bootstrap()
gas, rows = toy.option("gas", 2), toy.option("rows", 20)
args = TrainingArguments(
    **toy.trainer_args(max_steps=6, gradient_accumulation_steps=gas, dataloader_drop_last=toy.flag("drop-last"))
)
if toy.FIXED:  # whole windows only, so Trainer and the engine agree on when the optimizer has stepped
    rows -= rows % (args.per_device_train_batch_size * args.world_size * gas)
trainer = Trainer(
    model=toy.model(tie_word_embeddings=not toy.flag("untied")),
    args=args,
    train_dataset=toy.token_rows(rows),
    callbacks=[ExportWeights()],
)
trainer.train()
toy.finished(trainer.model_wrapped, trainer_steps=trainer.state.global_step)
