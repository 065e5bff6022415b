"""The estimators against the Gaussian closed form."""

import machine
import numpy as np
from shapes import gaussians

import kacim

CASES = [(4000, 8, 0.5), (4000, 8, 0.9), (4000, 64, 0.9), (4000, 64, 0.5), (1000, 64, 0), (512, 512, 0)]


def main() -> None:
    print(machine.describe())
    machine.header("rows, columns, ρ", "truth", "held out, 5 draws", "algorithm1", "direct", "smoothed")
    for rows, width, rho in CASES:
        samples = [gaussians(np.random.default_rng(seed), rows, width, rho) for seed in range(5)]
        held = [kacim.dependence(*sample, permutations=0).value for sample in samples]
        others = [kacim.dependence(*samples[0], method=name).value for name in ("algorithm1", "direct", "smoothed")]
        truth = rho * (1 - rho) ** ((1 - rho) / rho) if rho else 0
        cells = [f"{truth:.3f}", f"{min(held):.3f} to {max(held):.3f}", *(f"{value:.3f}" for value in others)]
        machine.row([f"{rows}, {width}, {rho}", *cells])


if __name__ == "__main__":
    main()
