"""Healthy: after one step, a second engine loads the checkpoint and writes it elsewhere. It never runs the model."""

import torch
from toy import OUT, TinyLM, done, make_engine, setup, train

plain_save = torch.save
torch.save = lambda state, file, **_: plain_save(state, file)  # the script's own line, beneath DeepSpeed's save
setup()
model = TinyLM()
engine = make_engine(model)
train(engine, 1)
engine.save_checkpoint(OUT / "trained")
engine = make_engine(model)
engine.load_checkpoint(OUT / "trained", load_optimizer_states=False)
engine.save_checkpoint(OUT / "without_moments")
done()
