"""The test of independence: its frequencies, its null distribution, what is given, and its p-value."""
