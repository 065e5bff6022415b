"""Seconds for a training step of the command at 224 px: step_speed.py TRAIN_SCRIPT [FLAG ...].

TRAIN_SCRIPT is the train.py of this checkout or of another, so that commits can be timed side by side.
"""

import runpy
import sys
import tempfile
import time
from pathlib import Path

import machine
import numpy as np
from torch.optim.optimizer import register_optimizer_step_post_hook

WARM_UP, TIMED = 2, 4
ends: list[float] = []


def note_the_time(*_: object) -> None:
    ends.append(time.perf_counter())
    if len(ends) == WARM_UP + TIMED:
        steps = np.diff(ends)[-TIMED:]
        print(f"{machine.describe()}: {np.median(steps):.2f} s a step, from {steps.min():.2f} to {steps.max():.2f}")
        sys.exit()


if __name__ == "__main__":
    script, *flags = sys.argv[1:]
    sys.path.insert(0, str(Path(script).resolve().parent / "src"))
    register_optimizer_step_post_hook(note_the_time)
    with tempfile.TemporaryDirectory() as out:
        sys.argv = [script, "--lambda", "0", "--accelerator", "cpu", "--image-size", "224", "--out", out, *flags]
        runpy.run_path(script, run_name="__main__")
