"""One run: the model, its training and its scores."""
