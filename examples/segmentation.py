"""Segmentation: a row is a pixel, and `balanced` makes a small lesion count as much as the background."""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

import kacim

UNLABELLED = 255
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def spots(count: int) -> tuple[Tensor, Tensor]:
    """Noisy images with one small, brighter disc, and masks whose top rows have no label."""
    grid = torch.stack(torch.meshgrid(torch.arange(32), torch.arange(32), indexing="ij"))
    masks = ((grid - torch.randint(8, 24, (count, 2, 1, 1))).square().sum(1) < 20).long()
    images = torch.randn(count, 3, 32, 32) + masks[:, None]
    masks[:, :2] = UNLABELLED
    return images.to(device), masks.to(device)


def main(steps: int = 80, weight: float = 0.1) -> dict[str, float]:
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1), nn.ReLU())
    encoder, head = encoder.to(device), nn.Conv2d(16, 2, 1).to(device)
    loss_fn = kacim.KacIMLoss(16, 2, balanced=True, ignore_index=UNLABELLED).to(device)
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=1e-2)

    for _ in range(steps):
        images, masks = spots(16)
        maps = encoder(images)  # (16, 16, 16, 16); the loss resizes the masks to match
        logits = interpolate(head(maps), size=32, mode="bilinear")
        term = loss_fn(maps, masks)
        loss = (1 - weight) * cross_entropy(logits, masks, ignore_index=UNLABELLED) + weight * term
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    found, lesion = logits.argmax(1) == 1, masks == 1
    return {"kappa": -term.item(), "overlap": float((found & lesion).sum() / (found | lesion).sum())}


if __name__ == "__main__":
    print(main())
