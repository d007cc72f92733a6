"""A trainer samples through the unwrap of TRL, which restores the hooks by a method that DeepSpeed has renamed."""

import toy_trl as toy
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments
from trl.models import unwrap_model_for_generation


class SamplingTrainer(Trainer):
    def compute_loss(self, model, inputs, **_):
        gathers = not toy.flag("fixed")
        with unwrap_model_for_generation(model, self.accelerator, gather_deepspeed3_params=gathers) as plain:  # blame
            ids = plain.generate(inputs["input_ids"], min_new_tokens=3, max_new_tokens=3, do_sample=True)
        return model(input_ids=ids, labels=ids).loss


path = toy.saved_model("base")
toy.bootstrap()
args = TrainingArguments(**toy.trainer_args(max_steps=3))
trainer = SamplingTrainer(model=AutoModelForCausalLM.from_pretrained(path), args=args, train_dataset=toy.token_rows(16))
trainer.train()
toy.finished(trainer.model_wrapped)
