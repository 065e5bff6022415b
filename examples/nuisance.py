"""Removing a nuisance: two sites tint their images differently, and in training the site mostly tells the class.

At test time it does not, so a model that reads the tint fails there.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import kacim

REMEDIES = "none", "minimize=True", "InvarianceLoss", "NuisanceOffset"
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def photographs(count: int, agreement: float) -> tuple[Tensor, Tensor, Tensor]:
    """The class darkens the centre of a tiny image; the site adds red."""
    labels = torch.randint(2, (count,))
    sites = torch.where(torch.rand(count) < agreement, labels, 1 - labels)
    images = torch.randn(count, 3, 4, 4)
    images[:, :, 1:3, 1:3] -= 0.6 * labels.view(-1, 1, 1, 1)
    images[:, 0] += sites.view(-1, 1, 1)
    return images.to(device), labels.to(device), sites.to(device)


def train(remedy: str, seed: int, steps: int = 400) -> float:
    torch.manual_seed(seed)
    images, labels, sites = photographs(128 * steps, agreement=0.9)
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU()).to(device)
    head = nn.Linear(32, 2).to(device)
    offset = kacim.NuisanceOffset(labels, sites).to(device)
    invariance = kacim.InvarianceLoss(32, 2, 2).to(device)  # the widths of features, nuisance and what is given
    minimized = kacim.KacIMLoss(32, 2, minimize=True).to(device)
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=3e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    for image, label, site in zip(images.split(128), labels.split(128), sites.split(128), strict=True):
        features = encoder(image)
        logits = head(features)
        loss = cross_entropy(offset(logits, site) if remedy == "NuisanceOffset" else logits, label)
        if remedy == "InvarianceLoss":
            loss = loss + 10 * invariance(features, site, given=label)
        if remedy == "minimize=True":
            loss = loss + minimized(features, site)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    images, labels, _ = photographs(10_000, agreement=0.5)
    return (head(encoder(images)).argmax(1) == labels).float().mean().item()


if __name__ == "__main__":
    for remedy in REMEDIES:
        scores = 100 * torch.tensor([train(remedy, seed) for seed in range(5)])
        print(f"{remedy}: test accuracy {scores.mean():.1f} ± {scores.std():.1f}%")
