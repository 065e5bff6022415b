"""From a table's columns of scores to models: what their names say, their scale, and the checks on the result."""
