"""How numbers and names are written. Rates are shown in percent, and their differences in points."""

from kacim.plumbing.progress import printable

NONE = "–"  # stands where a number is undefined
_SMALLEST_P_SHOWN = 0.001


def shortened(name: str, most: int = 30) -> str:
    """Return a user's name for something as a figure shows it: printable, and cut to `most` characters.

    The middle is what goes, because long names often differ only at their ends.
    """
    if len(name) > most:
        start_length = most * 3 // 5
        end_length = most - start_length - 1
        name = f"{name[:start_length]}…{name[-end_length:]}"
    return printable(name)


def percent(mean: float | None, deviation: float | None = None) -> str:
    """Return a rate in percent, such as "88.3" or "88.3 ± 0.4"."""
    if mean is None:
        return NONE
    text = f"{100 * mean:.1f}"
    if deviation is not None:
        text += f" ± {100 * deviation:.1f}"
    return text


def percent_interval(bounds: tuple[float, float] | None) -> str:
    """Return the interval of a rate in percent, such as "86.1 to 90.2"."""
    if bounds is None:
        return NONE
    low, high = bounds
    return f"{percent(low)} to {percent(high)}"


def points(mean: float | None, deviation: float | None = None) -> str:
    """Return a difference of rates in points, with its sign, such as "+0.25" or "−1.10 ± 0.40"."""
    if mean is None:
        return NONE
    text = f"{100 * mean:+.2f}".replace("-", "−")
    if deviation is not None:
        text += f" ± {100 * deviation:.2f}"
    return text


def interval(bounds: tuple[float, float] | None) -> str:
    """Return the interval of a difference in points, such as "−0.10 to +0.60"."""
    if bounds is None:
        return NONE
    low, high = bounds
    return f"{points(low)} to {points(high)}"


def p_value(p: float | None) -> str:
    """Return a p-value for a table, such as "0.031" or "< 0.001"."""
    if p is None:
        return NONE
    if p < _SMALLEST_P_SHOWN:
        return f"< {_SMALLEST_P_SHOWN}"
    return f"{p:.3f}"


def p_in_a_sentence(p: float) -> str:
    """Return a p-value for a sentence, such as "p = 0.031" or "p < 0.001"."""
    if p < _SMALLEST_P_SHOWN:
        return f"p {p_value(p)}"
    return f"p = {p_value(p)}"
