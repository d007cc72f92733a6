"""Keep Trainer's checkpoints small, and continue from the last one."""

import torch
from accelerate.state import AcceleratorState
from toy import FIXED, OUT, V, accelerate_setup, done, hf_model, trainer_args
from transformers import Trainer, TrainingArguments


def run(steps, resume=None):
    saving = {"save_strategy": "steps", "save_steps": 2, "save_only_model": not FIXED}  # blame
    args = TrainingArguments(**trainer_args(max_steps=steps, **saving))
    Trainer(hf_model(), args, train_dataset=rows).train(resume_from_checkpoint=resume)  # blame
    torch.distributed.barrier()


accelerate_setup()
tokens = torch.randint(3, V, (16, 8), generator=torch.Generator().manual_seed(0))
rows = [{"input_ids": row, "labels": row} for row in tokens]
run(2)
AcceleratorState._reset_state()  # stands in for starting the job again
run(4, resume=str(OUT / "checkpoint-2"))
done()
