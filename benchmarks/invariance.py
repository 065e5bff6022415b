"""Remedies for a site that predicts the label in training and not in the test. Run it with OMP_NUM_THREADS=1.

Three classes and three sites each shift 32 normal inputs: the class faintly, the site clearly. Rows never repeat.
Each remedy tries three weights on a validation seed, and its best then runs on new seeds.
"""

import argparse
from collections.abc import Callable

import machine
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

import kacim

CLASSES, INPUTS, WIDTH = 3, 32, 32
WEIGHTS, VALIDATION_SEED = (1, 3, 10), 1000
Term = Callable[[Tensor, Tensor, Tensor], Tensor]  # of features, sites and labels


def draw(shifts: Tensor, rows: int, agreement: float) -> tuple[Tensor, Tensor, Tensor]:
    labels = torch.randint(CLASSES, (rows,))
    sites = torch.where(torch.rand(rows) < agreement, labels, (labels + torch.randint(1, CLASSES, (rows,))) % CLASSES)
    return 1.8 * shifts[labels] + 4 * shifts[CLASSES + sites] + torch.randn(rows, INPUTS), sites, labels


def minimized() -> Term:
    loss_fn = kacim.KacIMLoss(WIDTH, CLASSES, minimize=True)
    return lambda features, sites, labels: loss_fn(features, sites)


def conditional_mmd(features: Tensor, sites: Tensor, labels: Tensor) -> Tensor:
    """The usual one: a Gaussian kernel, each row's product with itself included; pairs of sites by harmonic size."""
    standard = (features - features.mean(0)) * (features.var(0, correction=0) + 1e-5).rsqrt()
    squares = standard.square().sum(1)
    kernel = torch.exp((2 * standard @ standard.T - squares - squares[:, None]) / (2 * WIDTH))
    members = one_hot(labels * CLASSES + sites, CLASSES**2).float()
    sizes, same_label = members.sum(0), torch.block_diag(*[1 - torch.eye(CLASSES)] * CLASSES)
    means = members / sizes.clamp(min=1)
    inner = means.T @ kernel @ means
    weights = same_label * sizes * sizes[:, None] / (sizes + sizes[:, None]).clamp(min=1)
    return (weights * (inner.diag() + inner.diag()[:, None] - 2 * inner)).sum() / weights.sum().clamp(min=1e-6)


def adversary() -> Term:
    """Guesses the site from the features with a head for each label, and takes its own step first."""
    network = nn.Sequential(nn.BatchNorm1d(WIDTH), nn.Linear(WIDTH, 64), nn.ReLU(), nn.Linear(64, CLASSES**2))
    optimizer = torch.optim.Adam(network.parameters(), 0.01, betas=(0.5, 0.999), fused=True)

    def error(features: Tensor, sites: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(network(features).view(-1, CLASSES, CLASSES)[torch.arange(len(labels)), labels], sites)

    def term(features: Tensor, sites: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        error(features.detach(), sites, labels).backward()
        optimizer.step()
        return -error(features, sites, labels)

    return term


TERMS: dict[str, Callable[[], Term]] = {
    "`minimize=True`": minimized,
    "`InvarianceLoss`": lambda: kacim.InvarianceLoss(WIDTH, CLASSES, CLASSES),
    "conditional MMD": lambda: conditional_mmd,
    "conditional adversary": adversary,
}
FREQUENCIES: dict[str, Callable[[], Term]] = {
    f"{fresh} fresh, {learned} learned": lambda fresh=fresh, learned=learned: kacim.InvarianceLoss(
        WIDTH, CLASSES, CLASSES, fresh=fresh, learned=learned
    )
    for fresh, learned in ((64, 0), (0, 16), (48, 16))
}


def accuracy(
    make: Callable[[], Term] | str, weight: float, agreement: float, rows: int, seed: int, steps: int = 600
) -> float:
    torch.manual_seed(seed)
    shifts = torch.linalg.qr(torch.randn(INPUTS, 2 * CLASSES)).Q.T
    encoder = nn.Sequential(nn.Linear(INPUTS, 64), nn.ReLU(), nn.Linear(64, WIDTH), nn.ReLU())
    model = nn.Sequential(encoder, nn.Linear(WIDTH, CLASSES))
    test, _, truth = draw(shifts, 20_000, 1 / CLASSES)
    training = draw(shifts, steps * rows, agreement)
    offset = kacim.NuisanceOffset(training[2], training[1])
    offset.table *= weight * (make == "offset")
    term = make() if callable(make) else None
    optimizer = torch.optim.AdamW(model.parameters(), 0.003, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for inputs, sites, labels in zip(*(each.split(rows) for each in training), strict=True):
        features = encoder(inputs)
        loss = cross_entropy(offset(model[1](features), sites), labels)
        if term:
            loss = loss + weight * term(features, sites, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return 100 * float((model(test).argmax(1) == truth).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--frequencies", action="store_true", help="compare the loss's kinds, on validation seeds")
    args = parser.parse_args()
    remedies = {"no term": "none", **(FREQUENCIES if args.frequencies else TERMS | {"`NuisanceOffset`": "offset"})}
    seeds = np.arange(args.seeds) + (VALIDATION_SEED + 1) * args.frequencies
    print(machine.describe())
    machine.header("agreement", "batch", *remedies)
    for rows in (128, 16):
        for agreement in (0.9,) if args.frequencies else (1 / CLASSES, 0.5, 0.7, 0.9, 0.95):
            cells = []
            for make in remedies.values():
                best, shown = 0, ""
                if make != "none":
                    best = max(WEIGHTS, key=lambda weight: accuracy(make, weight, agreement, rows, VALIDATION_SEED))
                    shown = f" ({best})"
                cells.append(f"{np.mean([accuracy(make, best, agreement, rows, seed) for seed in seeds]):.1f}{shown}")
            machine.row([f"{agreement:.0%}", rows, *cells])


if __name__ == "__main__":
    main()
