"""What is derived from a results folder: its audits and controls, its summary, and its comparison with others."""
