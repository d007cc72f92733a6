"""Resume from a checkpoint of a model whose head had another size."""

from torch import nn
from toy import FIXED, OUT, D, TinyLM, V, done, make_engine, setup, train

setup()
first = make_engine(TinyLM())
train(first, 1)
first.save_checkpoint(OUT)
model = TinyLM()
model.head = nn.Linear(D, V if FIXED else V + 8, bias=False)
make_engine(model).load_checkpoint(OUT)  # blame
done()
