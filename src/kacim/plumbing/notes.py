"""What a user is told about how their files were read."""

from dataclasses import dataclass, field


@dataclass
class Notes:
    """Whole sentences, to which each step of a reading adds its own."""

    facts: list[str] = field(default_factory=list)  # worth knowing, but they need no action
    warnings: list[str] = field(default_factory=list)  # where the reading may not be the intended one
