"""Time and memory as the images grow tenfold, and the peak memory of a study at 224 px. Linux only."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import machine
import numpy as np
from PIL import Image


def watch(folder: str, flags: str) -> list[str]:
    """Seconds, and peak GB: of all resident memory, and of that which no file backs."""
    command = [sys.executable, "-m", "kacim", "train", "--runs", "1", "--epochs", "1", "--weights", "none"]
    start, peaks = time.perf_counter(), {"VmHWM": 0, "RssAnon": 0}
    process = subprocess.Popen(
        [*command, *flags.split()], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if (key := line.partition(":")[0]) in peaks:
                peaks[key] = max(peaks[key], int(line.split()[1]) * 1024)
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"kacim train {flags} ended with {process.returncode}.")
    return [f"{time.perf_counter() - start:.1f}", *(f"{peak / 1e9:.2f}" for peak in peaks.values())]


def main() -> None:
    print(machine.describe())
    rng = np.random.default_rng(0)
    machine.header("study of 2 runs of 1 epoch", "seconds", "peak GB", "without mapped files")
    with tempfile.TemporaryDirectory() as folder:
        for count, size, encoder in ((2000, 64, "test_resnet"), (20_000, 64, "test_resnet"), (540, 224, "resnet18")):
            for number in range(count):
                (path := Path(folder, str(count), "benign" if number % 5 else "malignant")).mkdir(0o777, True, True)
                Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8)).save(path / f"{number}.bmp")
            flags = f"--data {count} --image-size {size} --encoder {encoder}"
            machine.row([f"{count} images, {size} px, {encoder}", *watch(folder, flags)])


if __name__ == "__main__":
    main()
