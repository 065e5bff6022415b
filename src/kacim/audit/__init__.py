"""Predictions and attributes → whether a model's score leans on an attribute."""
