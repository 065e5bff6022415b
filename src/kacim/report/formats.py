"""How numbers are written. Rates are shown in percent, and their differences in points."""

from kacim.plumbing.progress import printable

NONE = "–"


def shortened(name: str) -> str:
    """For a figure."""
    return printable(name if len(name) <= 30 else f"{name[:18]}…{name[-11:]}")


def percent(mean: float | None, deviation: float | None = None) -> str:
    if mean is None:
        return NONE
    return f"{100 * mean:.1f}" + ("" if deviation is None else f" ± {100 * deviation:.1f}")


def points(mean: float | None, deviation: float | None = None) -> str:
    if mean is None:
        return NONE
    return f"{100 * mean:+.2f}".replace("-", "−") + ("" if deviation is None else f" ± {100 * deviation:.2f}")


def interval(bounds: tuple[float, float] | None) -> str:
    return NONE if bounds is None else f"{points(bounds[0])} to {points(bounds[1])}"


def p_value(p: float | None) -> str:
    return NONE if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"
