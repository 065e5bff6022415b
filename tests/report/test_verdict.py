import numpy as np
import pytest

from kacim.analysis.verdict import verdicts
from kacim.scoring.paired import paired_difference

SPREAD = np.linspace(-0.01, 0.01, 20)


@pytest.mark.parametrize(
    ("differences", "ratio", "outcome", "general", "words"),
    [
        (SPREAD + 0.05, 1, "better", True, "on new images of the same kind too"),
        (SPREAD - 0.05, 1, "worse", True, "on new images of the same kind too"),
        (SPREAD + 0.008, 1, "better", False, "not shown for new images"),
        (SPREAD + 0.05, None, "better", False, "the test set is fixed"),
        (SPREAD + 0.001, 1, "no detectable difference", False, "no detectable difference"),
        (SPREAD[:5] + 0.5, 1, "too few runs", False, "too few runs"),
    ],
)
def test_a_verdict_claims_what_the_tests_allow(differences, ratio, outcome, general, words):
    verdict = verdicts({"arm": paired_difference(differences, ratio)})["arm"]
    assert (verdict.outcome, verdict.holds_for_new_images) == (outcome, general)
    assert words in verdict.sentence


def test_trying_more_arms_raises_the_bar():
    lucky, flat = paired_difference(SPREAD + 0.0035, 1), paired_difference(SPREAD, 1)
    assert verdicts({"lucky": lucky})["lucky"].outcome == "better"
    assert verdicts({"lucky": lucky, "b": flat, "c": flat})["lucky"].outcome == "no detectable difference"
