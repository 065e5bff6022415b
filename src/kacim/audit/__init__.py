"""The audit, as pure functions from predictions and attributes to an `Audit`. Nothing here reads or writes a file."""
