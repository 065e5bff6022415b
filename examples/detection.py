"""A torchvision detector: a row is a sampled region, and its target is the class that the region was matched to."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.ops import MultiScaleRoIAlign

import kacim

CLASSES = 3  # the background, and two colours of square
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def small_detector() -> FasterRCNN:
    backbone = nn.Sequential(nn.Conv2d(3, 16, 4, 4), nn.ReLU(), nn.Conv2d(16, 16, 3, 2, 1), nn.ReLU())
    backbone.out_channels = 16
    return FasterRCNN(
        backbone,
        min_size=64,
        rpn_anchor_generator=AnchorGenerator(((16, 24),), ((1.0,),)),
        box_roi_pool=MultiScaleRoIAlign(["0"], 3, 2),
        box_head=TwoMLPHead(16 * 3 * 3, 32),
        box_predictor=FastRCNNPredictor(32, CLASSES),
        box_batch_size_per_image=32,
    )


def square() -> tuple[Tensor, dict[str, Tensor]]:
    image, label, (x, y) = torch.rand(3, 64, 64) / 2, torch.randint(1, CLASSES, (1,)), torch.randint(44, (2,))
    image[label, y : y + 20, x : x + 20] = 1
    box = torch.tensor([[x, y, x + 20, y + 20]]).float()
    return image.to(device), {"boxes": box.to(device), "labels": label.to(device)}


def main(steps: int = 60, weight: float = 0.1) -> dict[str, float]:
    torch.manual_seed(0)
    detector, seen = small_detector().to(device), {}
    sample_regions = detector.roi_heads.select_training_samples

    def keep_labels(*args: Any) -> Any:
        """The detector matches regions to classes inside its forward pass, and does not return them."""
        regions, matches, labels, offsets = sample_regions(*args)
        seen["labels"] = torch.cat(labels)
        return regions, matches, labels, offsets

    detector.roi_heads.select_training_samples = keep_labels
    detector.roi_heads.box_head.register_forward_hook(lambda _, inputs, output: seen.update(features=output))
    loss_fn = kacim.KacIMLoss(32, CLASSES, balanced=True).to(device)  # most regions are background
    optimizer = torch.optim.AdamW(detector.parameters(), lr=3e-3)

    for _ in range(steps):
        losses = detector(*zip(*(square() for _ in range(4)), strict=True))
        term = loss_fn(seen["features"], seen["labels"])
        optimizer.zero_grad()
        ((1 - weight) * sum(losses.values()) + weight * term).backward()
        optimizer.step()
    return {"kappa": -term.item(), "cross_entropy": losses["loss_classifier"].item()}


if __name__ == "__main__":
    print(main())
