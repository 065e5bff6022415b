"""The estimators against the Gaussian closed form."""

import machine
import numpy as np
from shapes import gaussians

import kacim

# Each case has its rows, its columns a side, and its canonical correlation ρ.
CASES = [(4000, 8, 0.5), (4000, 8, 0.9), (4000, 64, 0.9), (4000, 64, 0.5), (1000, 64, 0), (512, 512, 0)]


def true_kappa(rho: float) -> float:
    """Return κ of Gaussians whose largest canonical correlation is `rho`."""
    if rho == 0:
        return 0.0
    return rho * (1 - rho) ** ((1 - rho) / rho)


def main() -> None:
    print(machine.describe())
    machine.header("rows, columns, ρ", "truth", "held out, 5 draws", "algorithm1", "direct", "smoothed")
    for rows, width, rho in CASES:
        samples = [gaussians(np.random.default_rng(seed), rows, width, rho) for seed in range(5)]
        held_out = [kacim.dependence(*sample, permutations=0).value for sample in samples]
        in_sample = [kacim.dependence(*samples[0], method=name).value for name in ("algorithm1", "direct", "smoothed")]
        cells = [f"{true_kappa(rho):.3f}", f"{min(held_out):.3f} to {max(held_out):.3f}"]
        cells += [f"{value:.3f}" for value in in_sample]
        machine.row([f"{rows}, {width}, {rho}", *cells])


if __name__ == "__main__":
    main()
