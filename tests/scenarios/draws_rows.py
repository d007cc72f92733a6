"""Loops over loaders of several kinds. Each row holds its own number, and each pass prints what it was given."""

import json
import sys

import torch
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from toy import OUT, RANK, TinyLM, accelerate_setup, done, lm_loss, make_engine, setup, trainer_args, update

import zerowatch

zerowatch.install()
ROWS = [{"ids": torch.full((4,), row)} for row in range(24)]


class Stream(IterableDataset):
    def __iter__(self):
        return iter(ROWS)


def tell(kind, step, ids):
    sys.stdout.write(f"GIVEN {json.dumps([kind, RANK, step, ids[:, 0].tolist()])}\n")


def one_ahead(loader):
    batches = iter(loader)
    waiting = next(batches)
    for batch in batches:
        yield waiting
        waiting = batch
    yield waiting


def collate_all_but_row_7(rows):
    for row in rows:
        if row["ids"][0] == 7:
            raise ValueError("a bad row")
    return torch.utils.data.default_collate(rows)


def loops():
    from accelerate.data_loader import prepare_data_loader, skip_first_batches

    def shuffled(**options):
        return DataLoader(ROWS, 2, sampler=DistributedSampler(ROWS), **options)

    setup()
    engine = make_engine(TinyLM(layers=1))
    prepared = prepare_data_loader(DataLoader(ROWS, 2, shuffle=True), num_processes=2, process_index=RANK)
    loaders = {
        "shuffled": shuffled(),
        "workers": shuffled(num_workers=2),
        "ahead": one_ahead(shuffled()),
        "prepared": prepared,
        "skipped": skip_first_batches(prepared, 2),
        "stream": DataLoader(Stream(), 4),
        "between": shuffled(),
        "bad": DataLoader(ROWS, 4, collate_fn=collate_all_but_row_7, num_workers=RANK),
    }
    for kind, loader in loaders.items():
        if kind == "between":  # the next batch is drawn between a forward and its backward
            batches = iter(loader)
            batch = next(batches)
            for _ in range(5):
                tell(kind, engine.global_steps, batch["ids"])
                loss = lm_loss(engine(batch["ids"]), batch["ids"])
                batch = next(batches)
                update(engine, loss)
            continue
        for batch in loader:
            tell(kind, engine.global_steps, batch["ids"])
            update(engine, lm_loss(engine(batch["ids"]), batch["ids"]))


def trainers():
    from accelerate.state import AcceleratorState
    from transformers import Trainer, TrainingArguments

    class Model(TinyLM):
        def forward(self, ids):
            tell(kind, trainer.state.global_step, ids)
            return {"loss": lm_loss(super().forward(ids), ids)}

    accelerate_setup()
    jobs = {
        "trainer": (ROWS, {"max_steps": 4, "dataloader_num_workers": 1}, None),
        "resumed": (ROWS, {"max_steps": 7}, str(OUT / "checkpoint-4")),
        "dispatched": (Stream(), {"max_steps": 2}, None),
    }
    for kind, (data, options, checkpoint) in jobs.items():  # noqa: B007  (the model tells of it)
        options |= {"gradient_accumulation_steps": 2, "save_strategy": "steps", "remove_unused_columns": False}
        trainer = Trainer(Model(layers=1), TrainingArguments(**trainer_args(**options)), train_dataset=data)
        trainer.train(checkpoint)
        AcceleratorState._reset_state()


trainers() if "trainers" in sys.argv else loops()
done()
