"""How many pairs of a table's columns may be tested. A command asks before it reads the table or loads torch."""

from kacim.errors import UserError

MAX_PAIRS = 50_000


def require_few_pairs(columns: int, with_target: bool) -> None:
    if (count := columns if with_target else columns * (columns - 1) // 2) > MAX_PAIRS:
        raise UserError(f"{count:,} pairs are past the limit of {MAX_PAIRS:,}. Choose fewer columns, or a target.")
