"""Predictions and what is computed from them: metrics, AUROCs, intervals and paired tests. Nothing here loads torch."""
