"""Lightning's tutorial with save_last="link". Usage: DIR [EPOCH], before which it waits to be killed."""

import hashlib
import sys
import time

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))

    def training_step(self, batch, _index):
        x, y = batch
        return torch.nn.functional.mse_loss(self.net(x), y)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)

    def on_train_start(self):
        print("from step", self.global_step, flush=True)

    def on_train_epoch_start(self):
        if sys.argv[2:] == [str(self.current_epoch)]:
            time.sleep(600)


pl.seed_everything(1, verbose=False)
x = torch.randn(64, 8)
model = Model()
trainer = pl.Trainer(
    accelerator="cpu",
    devices=1,
    num_nodes=2,
    strategy="ddp",
    max_epochs=4,
    callbacks=[ModelCheckpoint(dirpath=sys.argv[1], save_last="link")],
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), batch_size=8, shuffle=True), ckpt_path="last")
weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
print("weights", hashlib.sha256(repr(weights).encode()).hexdigest())
