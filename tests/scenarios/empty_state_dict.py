"""Save the trained weights with torch.save."""

import torch
from toy import FIXED, OUT, RANK, TinyLM, config, done, log, make_engine, setup, train

setup()
model = TinyLM()
engine = make_engine(model, config(stage3_gather_16bit_weights_on_model_save=True))
train(engine, 3)
if FIXED:
    engine.save_16bit_model(str(OUT), "model.pt")
elif RANK == 0:
    torch.save(model.state_dict(), OUT / "model.pt")  # blame
if RANK == 0:
    saved = torch.load(OUT / "model.pt")
    log(f"EVIDENCE {sum(t.numel() == 0 for t in saved.values())} of {len(saved)} saved tensors are empty")
done()
