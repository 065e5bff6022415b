"""κ, its estimators and its peers. `dependence` and `table` take users' data, and the rest works on tensors."""
