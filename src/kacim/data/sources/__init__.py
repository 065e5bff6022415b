"""Finding images and their labels in folders, archives and tables."""
