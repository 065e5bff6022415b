"""From a results folder to a terminal table, figures, LaTeX and one HTML page. Nothing here trains."""
