"""The weights were saved from inside a wrapper, so no key fits. With --pretrained, from_pretrained reads them."""

import sys

import torch
from safetensors.torch import save_file
from toy import FIXED, OUT, RANK, batch, done, hf_model, log, make_engine, setup, update

setup()
trained = hf_model()
torch.nn.init.constant_(trained.model.norm.weight, 0.5)
saved = {("" if FIXED else "_orig_mod.") + name: weight for name, weight in trained.state_dict().items()}
if "--pretrained" in sys.argv:
    trained.config.save_pretrained(OUT / str(RANK))
    save_file(saved, OUT / str(RANK) / "model.safetensors", {"format": "pt"})
    model = type(trained).from_pretrained(OUT / str(RANK))  # blame
else:
    model = hf_model()
    model.load_state_dict(saved, strict=False)  # blame
log(f"loaded: {bool(model.model.norm.weight[0] == 0.5)}")
engine = make_engine(model)
update(engine, engine(input_ids=batch(0), labels=batch(0)).loss)
done()
