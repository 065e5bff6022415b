"""Which kind of device, and which precision, a flag stands for on this machine."""

import logging
import warnings

import torch

from kacim.plumbing.errors import UserError

log = logging.getLogger(__name__)


def choose_accelerator(wanted: str, devices: int, index: int | None = 0) -> str:
    """`index` is the GPU that this process would use. One that only starts workers must hold none."""
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": devices}
    tries = wanted in ("auto", "cuda") and present["cuda"] and (index is not None or not torch.cuda.is_available())
    if tries and (cause := _cuda_trouble(min(index or 0, present["cuda"] - 1))):
        trouble = (
            f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, can't use the GPU: {cause} For an older "
            "driver, or a card such as the V100, install the CUDA 12.6 (cu126) build of torch and torchvision, with "
            "the command on pytorch.org's page Get Started."
        )
        if wanted == "cuda":
            raise UserError(f"{trouble} Or give --accelerator cpu.")
        log.warning("%s Until then this runs on the CPU.", trouble)
        present["cuda"] = 0
    accelerator = next(filter(present.get, present)) if wanted == "auto" else wanted
    if (found := present[accelerator]) < devices:
        instead = f"--devices {found}" if found else "--accelerator cpu"
        raise UserError(
            f"torch finds {found} {accelerator} GPUs here, and the command needs {devices}. "
            f"Give {instead}, or under SLURM ask for them with --gres=gpu:{devices}."
        )
    return accelerator


def _cuda_trouble(index: int) -> str | None:
    """Why a GPU that torch counts can't compute. Counting asks neither the driver's version nor for kernels."""
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        try:
            torch.ones(2, device=torch.device("cuda", index)).sum().item()
        except (RuntimeError, AssertionError) as error:
            if "out of memory" in str(error) or "busy or unavailable" in str(error):
                raise UserError(f"GPU {index} is full or busy. Choose another with CUDA_VISIBLE_DEVICES.") from None
            causes = [str(error).strip().partition("\n")[0], *(str(each.message) for each in said[:1])]
            return " ".join(" ".join(causes).split())[:400].rstrip(".") + "."
    return None


def choose_precision(wanted: str, accelerator: str) -> str:
    if wanted == "16-mixed" and accelerator == "cpu":
        raise UserError("--precision 16-mixed needs a GPU. On a CPU, give 32-true or bf16-mixed.")
    if wanted != "auto":
        return wanted
    # Where bf16 is emulated, as on older GPUs and many CPUs, it is slower than float32.
    return "bf16-mixed" if accelerator == "cuda" and torch.cuda.get_device_capability(0)[0] >= 8 else "32-true"
