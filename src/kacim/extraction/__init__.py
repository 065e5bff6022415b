"""Linear features that keep the dependence on a target, and the comparison with other extractors."""
