"""The functions that run a whole job from Python and write its report."""
