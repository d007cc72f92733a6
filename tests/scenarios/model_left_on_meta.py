"""A model that was built on meta and never loaded. Its input is where it should be."""

import torch
from toy import FIXED, Block, D

with torch.device("cpu" if FIXED else "meta"):
    model = Block()
model(torch.ones(2, D))  # blame
