"""The test of independence, which docs/measure.md describes under the same names.

conditioning   the groups and the given values, and how their effect is taken out
frequencies    the grid of frequencies at which Δ is taken, in bands from low to high
null           the draws from the null hypothesis: permutations, and random signs
test           the statistics of the observed data and of each draw
pvalues        one p-value from those statistics
"""
