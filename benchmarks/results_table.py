"""Prints the figures of docs/methods/study.md from results: python benchmarks/results_table.py FOLDER…"""

import sys

import machine

from kacim.analysis.summary import summarize
from kacim.plumbing import formats
from kacim.results.folder import ResultsFolder


def main() -> None:
    machine.header(
        "setting", "arm", "seeds", "AUROC", "difference", "Wilcoxon p, Holm", "corrected 95% interval", "seconds a run"
    )
    for path in sys.argv[1:]:
        results = ResultsFolder.open(path)
        summary = summarize(results)
        comparisons = {found.arm: found for found in summary.comparisons}
        for shown in summary.arms:
            auroc, paired = shown.metrics["auroc"], ["", "", ""]
            if found := comparisons.get(shown.arm):
                gain, p = found.metrics["auroc"], found.verdict.holm_wilcoxon_p
                paired = [formats.points(gain.mean), formats.p_value(p), formats.interval(gain.corrected_interval)]
            score = formats.percent(auroc.mean, auroc.deviation)
            machine.row([results.path.name, shown.arm.name, len(shown.seeds), score, *paired, f"{shown.seconds:.0f}"])


if __name__ == "__main__":
    main()
