"""The paper's formulas at their most direct, with complex numbers and torch's own AdamW."""

import torch


def standardized(columns):
    return (columns - columns.mean(0)) / torch.sqrt(columns.var(0, unbiased=False) + 1e-5)


def gap(u, v):
    return torch.abs(torch.exp(1j * (u + v)).mean() - torch.exp(1j * u).mean() * torch.exp(1j * v).mean())


def label_gap(u, labels):
    waves = torch.exp(1j * u)
    members = [labels == label for label in labels.unique()]
    return sum(own.double().mean() * (waves[own].mean() - waves.mean()).abs() for own in members)


def either_gap(u, v):
    return torch.maximum(gap(u, v), gap(u, -v))


def in_own_units(numbers):
    centred = numbers - numbers.nanmean(0)
    spreads = centred.detach().nan_to_num().abs().mean(0)
    return centred.nan_to_num() / (spreads.maximum(spreads.mean()) if numbers.requires_grad else spreads)


def kappa(x, y, alpha, beta, numbers=False):
    """`y` is one-hot rows that stand for class indices, unless it is `numbers`."""
    gap_of, y = (either_gap, in_own_units(y)) if numbers else (gap, y)
    return gap_of(standardized(x) @ (alpha / alpha.norm()), standardized(y) @ (beta / beta.norm()))


class Algorithm1:
    """One inner step, then κ with the frequencies held fixed."""

    def __init__(self, alpha, beta, lr=0.07, weight_decay=0.01):
        self.alpha, self.beta = alpha.clone().requires_grad_(), beta.clone().requires_grad_()
        self.optimizer = torch.optim.AdamW([self.alpha, self.beta], lr=lr, weight_decay=weight_decay)

    def __call__(self, x, y, numbers=False):
        self.optimizer.zero_grad()
        (-kappa(x.detach(), y.detach().requires_grad_(y.requires_grad), self.alpha, self.beta, numbers)).backward()
        self.optimizer.step()
        return kappa(x, y, self.alpha.detach(), self.beta.detach(), numbers)
