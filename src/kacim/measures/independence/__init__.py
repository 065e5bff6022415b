"""The test of independence, which docs/background/independence-test.md describes under the same names.

- `conditioning`: the groups and the given values, and how their effect is taken out.
- `fixed`: columns that the given numbers fix, and that are therefore not tested.
- `roughness`: sides that follow a given number in steps or cycles, and the neighbours to test them among.
- `frequencies`: the grid of frequencies at which Δ is taken, in bands from low to high.
- `null`: the draws from the null hypothesis, which are permutations or random signs.
- `test`: the statistics of the observed data and of each draw.
- `pvalues`: one p-value from those statistics.
"""
