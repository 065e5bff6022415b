"""Time and memory of the regulariser's forward and backward passes, and its share of a ResNet18 step at 224 px."""

import runpy
from collections.abc import Callable
from pathlib import Path

import machine
import timm
import torch
from torch import Tensor
from torch.profiler import ProfilerActivity, profile

from kacim import InvarianceLoss, KacIMLoss

Loss = Callable[[Tensor, Tensor], Tensor]


def complex_version() -> Loss:
    reference = runpy.run_path(Path(__file__).parents[1] / "tests" / "reference.py")
    algorithm = reference["Algorithm1"](torch.rand(512), torch.rand(2))
    return lambda x, y: -algorithm(x, torch.eye(2)[y])


def invariance(nuisance_width: int) -> Loss:
    term = InvarianceLoss(512, nuisance_width, 2)
    return lambda x, y: term(x, torch.randint(4, y.shape) if nuisance_width > 1 else torch.randn(y.shape), y)


def plain_hsic(x: Tensor, y: Tensor) -> Tensor:
    kernel, same = torch.exp(torch.cdist(x, x).square() / -1024), (y[:, None] == y).float()
    return -(kernel * (same - same.mean(0) - same.mean(1, keepdim=True) + same.mean())).mean()


def fastest(steps: dict[str, Callable[[], None]], rounds: int) -> dict[str, float]:
    """In turns, so that a drift in the machine's speed hits all alike. Other load only ever adds time."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds + 1):
        for name, step in steps.items():
            times[name].append(machine.seconds(step))
    return {name: min(own[1:]) for name, own in times.items()}


def peak_bytes(step: Callable[[], None]) -> int:
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return int(torch.tensor([event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]).cumsum(0).max())


def one_call(loss: Loss, rows: int) -> Callable[[], None]:
    x, y = torch.randn(rows, 512), torch.arange(rows) % 2
    return lambda: loss(x.detach().requires_grad_(), y).backward()


def main() -> None:
    print(machine.describe())
    losses = {
        "KacIMLoss": KacIMLoss(512, 2),
        "16 frequencies": KacIMLoss(512, 2, frequencies=16, balanced=True),
        "InvarianceLoss, 4 sites": invariance(4),
        "InvarianceLoss, an age": invariance(1),
        "complex numbers and AdamW": complex_version(),
        "plain HSIC": plain_hsic,
    }
    machine.header("rows of 512", *losses)
    for rows, rounds in ((128, 300), (1280, 20), (12800, 4)):
        steps = {name: one_call(loss, rows) for name, loss in losses.items()}
        times = fastest(steps, rounds)
        machine.row([rows, *(f"{1e3 * times[n]:.2f} ms, {peak_bytes(step) / 1e6:.1f} MB" for n, step in steps.items())])

    network = timm.create_model("resnet18", num_classes=2).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    images, labels = torch.randn(128, 224, 224, 3).permute(0, 3, 1, 2), torch.arange(128) % 2

    def step(term: Loss | None) -> None:
        features = network.forward_head(network.forward_features(images), pre_logits=True)
        loss = torch.nn.functional.cross_entropy(network.fc(features), labels)
        optimizer.zero_grad()
        (0.9 * loss + 0.1 * term(features, labels) if term else loss).backward()
        optimizer.step()

    term = losses["KacIMLoss"]
    times = fastest({"with": lambda: step(term), "without": lambda: step(None)}, 7)
    alone = fastest({"term": one_call(term, 128)}, 300)["term"] / times["without"]
    print(f"\nA step on 128 images at 224 px: {times['without']:.2f} s without the term, {times['with']:.2f} s with.")
    print(f"Timed alone, the term is {alone:.3%} of that step.")


if __name__ == "__main__":
    main()
