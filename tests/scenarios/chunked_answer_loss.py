"""Save memory by running the head over the answer tokens only, eight at a time."""

import torch
import torch.nn.functional as F
from toy import FIXED, RANK, TinyLM, batch, done, make_engine, setup, update


class ChunkedLM(TinyLM):
    def forward(self, ids, prompt_length):
        hidden = self.blocks(self.embed(ids))[:, prompt_length - 1 : -1].flatten(0, 1)
        labels = ids[:, prompt_length:].flatten()
        chunks = torch.tensor(-(-len(labels) // 8))
        if FIXED:
            torch.distributed.all_reduce(chunks, torch.distributed.ReduceOp.MAX)
        total = 0
        for h, y in zip(hidden.tensor_split(int(chunks)), labels.tensor_split(int(chunks)), strict=True):  # blame
            total = total + F.cross_entropy(self.head(h), y, reduction="sum")  # blame
        return total / len(labels)


setup()
engine = make_engine(ChunkedLM())
prompt_lengths = [[8, 9, 12, 8], [9, 8, 4, 10]][RANK]
for step, prompt_length in enumerate(prompt_lengths):
    update(engine, engine(batch(step, length=16), prompt_length))
done()
