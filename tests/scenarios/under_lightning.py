"""Lightning fits, validates and saves. Its first process starts the other rank itself.

With --in-step a training step reads the embedding from outside its module; with --in-setup, the set-up does.
"""

import sys
from datetime import timedelta

import lightning
import torch
import torch.nn.functional as F
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy
from toy import TinyLM, batch, config, lm_loss


class OnCpus(DeepSpeedStrategy):
    """Lightning's own refuses to run without CUDA."""

    setup_environment = DDPStrategy.setup_environment
    root_device = torch.device("cpu", 0)

    def setup_distributed(self):
        self.set_world_ranks()
        self._init_deepspeed_distributed()


class Lit(lightning.LightningModule):
    def configure_model(self):
        if not hasattr(self, "lm"):
            self.lm = TinyLM()

    def configure_optimizers(self):
        if "--in-setup" in sys.argv:
            F.embedding(batch(0), self.lm.embed.weight)
        return torch.optim.AdamW(self.parameters())

    def training_step(self, ids, number):
        if "--in-step" in sys.argv and number == 2:
            F.embedding(ids, self.lm.embed.weight)
        return lm_loss(self.lm(ids), ids)

    def validation_step(self, ids, _):
        self.log("loss", lm_loss(self.lm(ids), ids), sync_dist=True)


settings = config()
del settings["gradient_accumulation_steps"]  # Lightning sets it
strategy = OnCpus(config=settings, process_group_backend="gloo", timeout=timedelta(seconds=60))
trainer = lightning.Trainer(
    accelerator="cpu", devices=2, strategy=strategy, max_epochs=1, logger=False, enable_progress_bar=False
)
loader = torch.utils.data.DataLoader(batch(0, size=16), batch_size=2)
model = Lit()
trainer.fit(model, loader, loader)
trainer.validate(model, loader)
