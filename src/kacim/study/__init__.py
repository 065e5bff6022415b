"""Which runs a study has, and running them."""
