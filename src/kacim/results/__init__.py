"""The results folder, and what it stores of a study and its runs. Nothing here loads torch."""
