"""The results folder, the metrics of predictions, and paired statistics. Nothing here loads torch."""
