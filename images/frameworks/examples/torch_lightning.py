"""Lightning, which saves after each epoch and links the save as last.ckpt. Usage: DIR"""

import os

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset

import course

BATCH_SIZE = 8


class Model(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1))

    def training_step(self, batch: list[torch.Tensor], _index: int) -> torch.Tensor:
        x, y = batch
        return torch.nn.functional.mse_loss(self.net(x), y)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)

    def on_train_start(self) -> None:
        course.started(self.global_step)

    def on_train_batch_end(self, *_: object) -> None:
        course.stepped(self.global_step)


processes, devices = int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"])
pl.seed_everything(1, verbose=False)
x = torch.randn(BATCH_SIZE * course.SAVE_EVERY * processes, 8)
batches = DataLoader(TensorDataset(x, x.sum(1, keepdim=True)), batch_size=BATCH_SIZE, shuffle=True)
model = Model()
trainer = pl.Trainer(
    accelerator="cpu",
    devices=devices,
    num_nodes=processes // devices,
    # See torch_ddp.py: plain "ddp" resumes too, but not bit for bit.
    strategy="ddp_find_unused_parameters_true",
    callbacks=[ModelCheckpoint(course.DIRECTORY, save_last="link")],
    max_epochs=course.STEPS // course.SAVE_EVERY,
    logger=False,
    enable_progress_bar=False,
    enable_model_summary=False,
)
trainer.fit(model, batches, ckpt_path="last")
course.finished(model.parameters())
