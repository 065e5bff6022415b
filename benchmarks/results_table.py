"""Prints results folders as the rows of docs/results.md's table: python benchmarks/results_table.py FOLDER…"""

import sys

import machine
import numpy as np

from kacim.report import formats
from kacim.report.summary import summarize
from kacim.results import ResultsFolder


def main() -> None:
    machine.header(
        "setting", "arm", "seeds", "AUROC", "difference", "Wilcoxon p, Holm", "corrected 95% interval", "seconds a run"
    )
    for path in sys.argv[1:]:
        results = ResultsFolder.open(path)
        records = [record for record in results.records() if record.scored]
        comparisons = {found.arm: found for found in summarize(results, records).comparisons}
        for arm in dict.fromkeys(record.run.arm for record in records):
            own = [record for record in records if record.run.arm == arm]
            aurocs, paired = [record.metrics["auroc"] for record in own], ["", "", ""]
            if found := comparisons.get(arm):
                gain, p = found.metrics["auroc"], found.verdict.holm_wilcoxon_p
                paired = [formats.points(gain.mean), formats.p_value(p), formats.interval(gain.corrected_interval)]
            score = formats.percent(np.mean(aurocs), np.std(aurocs, ddof=1))
            seconds = np.median([record.seconds for record in own])
            machine.row([results.path.name, arm.name, len(own), score, *paired, f"{seconds:.0f}"])


if __name__ == "__main__":
    main()
