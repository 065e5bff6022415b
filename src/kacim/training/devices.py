"""Which kind of device, and which precision, a flag stands for on this machine.

Nothing here imports Lightning, so that prediction starts quickly.
"""

import logging
import warnings

import torch

from kacim.plumbing.errors import UserError, short_cause

log = logging.getLogger(__name__)

_FIRST_CAPABILITY_WITH_BFLOAT16 = 8  # NVIDIA's Ampere
_FULL_OR_BUSY = (2, 46)  # cudaErrorMemoryAllocation and cudaErrorDevicesUnavailable, in a `torch.AcceleratorError`


def choose_accelerator(wanted: str, devices: int, index: int | None = 0) -> str:
    """Return "cuda", "mps" or "cpu" for `--accelerator`, and refuse a kind of which there are too few.

    `index` is the GPU that this process would use. It is None in one that only starts workers, which must hold none.
    """
    counts = {
        "cuda": torch.cuda.device_count(),
        "mps": 1 if torch.backends.mps.is_available() else 0,
        "cpu": devices,
    }
    if wanted in ("auto", "cuda") and counts["cuda"] > 0 and not _cuda_works(index, is_required=wanted == "cuda"):
        counts["cuda"] = 0

    accelerator = wanted
    if wanted == "auto":
        accelerator = next(kind for kind, count in counts.items() if count > 0)
    count = counts[accelerator]
    if count < devices:
        instead = f"--devices {count}" if count else "--accelerator cpu"
        raise UserError(
            f"torch finds {count} {accelerator} GPUs here, and the command needs {devices}. "
            f"Give {instead}, or under SLURM ask for them with --gres=gpu:{devices}."
        )
    return accelerator


def _cuda_works(index: int | None, is_required: bool) -> bool:
    """Return whether a GPU that torch counts can compute. If not, say why: as an error if it `is_required`."""
    if index is None and torch.cuda.is_available():
        return True  # a trial would hold a GPU, so each worker tries its own
    last_index = torch.cuda.device_count() - 1
    cause = _cuda_trouble(min(index or 0, last_index))
    if cause is None:
        return True
    trouble = (
        f"torch {torch.__version__}, built for CUDA {torch.version.cuda}, can't use the GPU: {cause}. For an older "
        "driver, or a card such as the V100, install the CUDA 12.6 (cu126) build of torch and torchvision, with "
        "the command on pytorch.org's page Get Started."
    )
    if is_required:
        raise UserError(f"{trouble} Or give --accelerator cpu.")
    log.warning("%s Until then this runs on the CPU.", trouble)
    return False


def _cuda_trouble(index: int) -> str | None:
    """Return why a small sum fails on this GPU, or None. Counting GPUs checks neither the driver nor the kernels."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            torch.ones(2, device=torch.device("cuda", index)).sum().item()
        except (RuntimeError, AssertionError) as error:
            if isinstance(error, torch.OutOfMemoryError) or getattr(error, "error_code", None) in _FULL_OR_BUSY:
                raise UserError(f"GPU {index} is full or busy. Choose another with CUDA_VISIBLE_DEVICES.") from None
            cause = str(error).strip().partition("\n")[0]
            if caught:
                cause += f" {caught[0].message}"
            return short_cause(cause)
    return None


def choose_precision(wanted: str, accelerator: str) -> str:
    """Return Lightning's name of the precision for `--precision` on this kind of device."""
    if wanted == "16-mixed" and accelerator == "cpu":
        raise UserError("--precision 16-mixed needs a GPU. On a CPU, give 32-true or bf16-mixed.")
    if wanted != "auto":
        return wanted
    # Where bf16 is emulated, as on older GPUs and many CPUs, it is slower than float32.
    if accelerator == "cuda" and not is_gpu_without_bfloat16(accelerator):
        return "bf16-mixed"
    return "32-true"


def is_gpu_without_bfloat16(accelerator: str) -> bool:
    """Return whether this is an NVIDIA GPU such as the T4. `torch.cuda.is_bf16_supported` counts its emulation."""
    return accelerator == "cuda" and torch.cuda.get_device_capability(0)[0] < _FIRST_CAPABILITY_WITH_BFLOAT16
