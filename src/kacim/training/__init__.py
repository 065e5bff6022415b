"""One run of a study: the classifier, the Trainer and hardware that fit it, and the file that keeps the model."""
