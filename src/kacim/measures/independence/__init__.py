"""The test of independence. docs/methods/measure.md has its outline and its evidence, and these modules its steps.

- `conditioning`: the groups and the given values, and how their effect is taken out.
- `fixed`: columns that the given numbers fix, and that are therefore not tested.
- `neighbours`: sides that follow the given numbers in steps or cycles, and the neighbours to test them among.
- `frequencies`: the grid of frequencies at which Δ is taken, in bands from low to high.
- `null`: the draws from the null hypothesis, which are permutations or random signs.
- `test`: the statistics of the observed data and of each draw.
- `pvalues`: one p-value from those statistics.

Dependence can have opposite signs at different given values, so the statistics are also taken within up to six regions
of those, which get 30% of the level. Where groups differ in size, a fifth of it goes to a test of one row from each.
Where principal components replace very many columns, the fitted frequencies are tested too, on their held-out half,
and the smaller of the two p-values is doubled.
"""
