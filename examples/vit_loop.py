"""A plain PyTorch loop: the regulariser on a vision transformer's tokens."""

import timm
import torch
from torch.nn.functional import cross_entropy

import kacim

device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def main(steps: int = 60, weight: float = 0.1) -> dict[str, float]:
    torch.manual_seed(0)
    vit = timm.create_model("test_vit", num_classes=3, img_size=32, patch_size=8, depth=2).to(device)
    loss_fn = kacim.KacIMLoss(vit.num_features, 3, layout="channels_last").to(device)
    optimizer = torch.optim.AdamW(vit.parameters(), lr=1e-3)  # loss_fn has no parameters

    for _ in range(steps):
        labels = torch.randint(3, (64,))
        images = torch.randn(64, 3, 32, 32) + 0.2 * torch.eye(3)[labels, :, None, None]  # the class is a tint
        images, labels = images.to(device), labels.to(device)
        tokens = vit.forward_features(images)  # (64, 17, 64)
        logits = vit.forward_head(tokens)
        term = loss_fn(tokens, labels)
        loss = (1 - weight) * cross_entropy(logits, labels) + weight * term
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return {"kappa": -term.item(), "accuracy": (logits.argmax(1) == labels).float().mean().item()}


if __name__ == "__main__":
    print(main())
