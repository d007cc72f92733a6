"""The model's constructor clears the padding row of an embedding that zero.Init has already partitioned."""

import deepspeed
from toy import FIXED, TinyLM, config, done, make_engine, setup, train


class Padded(TinyLM):
    def __init__(self):
        super().__init__()
        with deepspeed.zero.GatheredParameters(self.embed.weight, modifier_rank=0, enabled=FIXED):
            self.embed.weight.data[0].zero_()  # blame


setup()
with deepspeed.zero.Init(config_dict_or_path=config()):
    model = Padded()
train(make_engine(model), 2)
done()
