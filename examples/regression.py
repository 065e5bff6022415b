"""Regression under Lightning: one callback, and a module that does not mention the regulariser."""

import pytorch_lightning as pl
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset

import kacim


class Regressor(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(16, 1)

    def training_step(self, batch: list[Tensor]) -> Tensor:
        images, contrast = batch
        loss = mse_loss(self.head(self.encoder(images))[:, 0], contrast)
        self.log("squared_error", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters(), lr=1e-2)


def main(epochs: int = 5) -> dict[str, float]:
    torch.manual_seed(0)
    contrast = 2 * torch.rand(1024)
    images = contrast[:, None, None, None] * torch.randn(1024, 1, 16, 16)

    callback = kacim.KacIMCallback(layer="encoder", weight=0.1)  # float targets need no num_classes
    trainer = pl.Trainer(max_epochs=epochs, devices=1, callbacks=callback, logger=False, enable_checkpointing=False)
    trainer.fit(Regressor(), DataLoader(TensorDataset(images, contrast), 64, shuffle=True))
    logged = trainer.callback_metrics
    return {"kappa": logged["kacim_kappa/encoder"].item(), "squared_error": logged["squared_error"].item()}


if __name__ == "__main__":
    print(main())
