"""Loss terms that measure the dependence between features and targets."""
