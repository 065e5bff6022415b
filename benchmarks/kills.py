"""Kills a study at 20 random moments, and checks that it ends with an undisturbed one's runs.csv."""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STUDY = "--data demo --encoder test_resnet --weights none --image-size 16 --threads 1 --checkpoint-seconds 0 --runs 12"


def start(folder: str, out: str) -> subprocess.Popen[str]:
    """Returns once the study has printed its plan, since a kill during the imports shows nothing."""
    command = [sys.executable, "-m", "kacim", "train", *STUDY.split(), "--out", out]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    next(line for line in process.stderr if line.startswith("Results:"))
    return process


def main() -> None:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        calm, begun = start(folder, "calm"), time.monotonic()
        calm.communicate()
        seconds = time.monotonic() - begun
        for _ in range(20):
            process, number = start(folder, "killed"), rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
            time.sleep(rng.uniform(0, seconds / 16))
            process.send_signal(number)
            process.communicate()
            done = len(list(Path(folder).glob("killed/runs/*/run.json")))
            print(f"{number.name}: exit code {process.returncode}, {done} of 24 runs finished", flush=True)
        start(folder, "killed").communicate()
        same = Path(folder, "calm/runs.csv").read_bytes() == Path(folder, "killed/runs.csv").read_bytes()
    print("runs.csv is the same, byte for byte." if same else "runs.csv DIFFERS.")
    sys.exit(not same)


if __name__ == "__main__":
    main()
