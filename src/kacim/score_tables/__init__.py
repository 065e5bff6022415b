"""From a table of scores to `Predictions` and attributes. docs/reference/prediction-tables.md has the rules."""
