"""On simulated devices: a sampler on cuda:1 whose warm-up ids go to the current device, cuda:0.

There is no GPU here. FakeTensorMode tracks devices without memory, and torch's own check raises.
"""

import torch
import toy_trl as toy
from torch._subclasses.fake_tensor import FakeTensorMode


class Sampler(torch.nn.Module):
    def __init__(self, device):
        super().__init__()
        self.device = device
        self.embed_tokens = torch.nn.Embedding(64, 16, device=device)

    @torch.no_grad()
    def warm_up(self):
        if toy.FIXED:
            ids = torch.zeros(8, dtype=torch.long, device=self.device)
        else:
            ids = torch.zeros(8, dtype=torch.long, device="cuda")
        return self.embed_tokens(ids)  # blame


with FakeTensorMode():
    toy.finished(output_device=str(Sampler("cuda:1").warm_up().device))
