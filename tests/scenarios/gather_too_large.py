"""Gather a whole model with too little room for it. An address-space limit stands in for the size of a GPU."""

import resource
from pathlib import Path

import deepspeed
from torch import nn
from toy import FIXED, config, done, setup

setup()
with deepspeed.zero.Init(config_dict_or_path=config()):
    model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(4)))
engine = deepspeed.initialize(model=model, config=config())[0]
in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (220 << 20), resource.RLIM_INFINITY))
for part in model if FIXED else [model]:
    with deepspeed.zero.GatheredParameters(list(part.parameters())):  # blame
        pass
done()
