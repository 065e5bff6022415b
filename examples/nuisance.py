"""Removing a nuisance: two sites tint their images differently, and the features should not tell them apart.

Probes are trained afterwards, on frozen features of new images. Guessing the site gives 50%.
"""

import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import kacim


def photographs(count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The class darkens the centre of a tiny image; the site adds red."""
    labels, sites = torch.randint(2, (2, count))
    images = torch.randn(count, 3, 4, 4)
    images[:, :, 1:3, 1:3] -= 1.2 * labels.view(-1, 1, 1, 1)
    images[:, 0] += sites.view(-1, 1, 1)
    return images, labels, sites


def train(weight: float, seed: int, steps: int = 400) -> dict[str, float]:
    torch.manual_seed(seed)
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(48, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU())
    head = nn.Linear(32, 2)
    site_fn = kacim.KacIMLoss(32, 2, minimize=True)
    optimizer = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    for _ in range(steps):
        images, labels, sites = photographs(256)
        features = encoder(images)
        loss = cross_entropy(head(features), labels) + weight * site_fn(features, sites)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()

    images, labels, sites = photographs(2000)
    features = encoder(images).detach()
    probes = {
        "site, linear probe": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        "site, forest probe": RandomForestClassifier(30, random_state=0),
    }
    found = {
        name: cross_val_score(probe, features.numpy(), sites.numpy(), cv=2).mean() for name, probe in probes.items()
    }
    return found | {"class": (head(features).argmax(1) == labels).float().mean().item()}


if __name__ == "__main__":
    for weight in (0, 1):
        runs = [train(weight, seed) for seed in range(5)]
        for name in runs[0]:
            scores = 100 * torch.tensor([run[name] for run in runs])
            print(f"weight {weight}: accuracy for {name}: {scores.mean():.1f} ± {scores.std():.1f}%")
