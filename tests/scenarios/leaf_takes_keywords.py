"""The blocks are leaf modules and get their input by keyword, so DeepSpeed ends their backward before it has run."""

import deepspeed
from toy import FIXED, Block, TinyLM, done, make_engine, setup, train


class Model(TinyLM):
    def forward(self, ids):
        h = self.embed(ids)
        for block in self.blocks:
            h = block(h) if FIXED else block(h=h)
        return self.head(h)


setup()
model = Model()
deepspeed.utils.set_z3_leaf_modules(model, [Block])
train(make_engine(model), 4)
done()
