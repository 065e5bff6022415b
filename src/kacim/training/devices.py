"""Which kind of device, and which precision, a flag stands for on this machine."""

import torch

from kacim.errors import UserError


def choose_accelerator(wanted: str, devices: int) -> str:
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": devices}
    if not torch.cuda.is_available():
        present["cuda"] = 0
    accelerator = next(filter(present.get, present)) if wanted == "auto" else wanted
    if (found := present[accelerator]) < devices:
        instead = f"--devices {found}" if found else "--accelerator cpu"
        raise UserError(
            f"torch finds {found} {accelerator} GPUs here, and the command needs {devices}. "
            f"Give {instead}, or under SLURM ask for them with --gres=gpu:{devices}."
        )
    return accelerator


def choose_precision(wanted: str, accelerator: str) -> str:
    if wanted == "16-mixed" and accelerator == "cpu":
        raise UserError("--precision 16-mixed needs a GPU. On a CPU, give 32-true or bf16-mixed.")
    if wanted != "auto":
        return wanted
    # Where bf16 is emulated, as on older GPUs and many CPUs, it is slower than float32.
    return "bf16-mixed" if accelerator == "cuda" and torch.cuda.get_device_capability(0)[0] >= 8 else "32-true"
