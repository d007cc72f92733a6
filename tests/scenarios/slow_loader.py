"""Rank 1 reads from slow storage, and rank 0 spends most of each step waiting for it."""

import time

from torch.utils.data import DataLoader, Dataset
from toy import FIXED, RANK, TinyLM, batch, done, lm_loss, log, make_engine, setup, update


class Rows(Dataset):
    def __len__(self):
        return 60

    def __getitem__(self, index):
        time.sleep(0.2 if RANK == 1 and not FIXED else 0)
        return batch(index)[0]


setup()
engine = make_engine(TinyLM())
for ids in DataLoader(Rows(), batch_size=2):  # blame
    update(engine, lm_loss(engine(ids), ids))
log("trained")
done()
