"""The figures of the reports, and the style that they share."""
