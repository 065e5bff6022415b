"""The audit's false alarms on a real run, and `kacim audit` on 100,000 rows: audit_checks.py RESULTS_FOLDER"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import machine
import numpy as np
import pandas as pd

from kacim.audit.findings import audit
from kacim.results.folder import ResultsFolder
from kacim.tables.attributes import Attribute


def false_alarms(results: ResultsFolder, count: int = 1000) -> None:
    """Each attribute is random and constant within a lesion: numbers, or 2 to 5 classes of unequal shares."""
    p, rng = results.predictions(results.records()[0].run), np.random.default_rng(0)
    groups, flagged = pd.factorize(np.array(p.groups))[0], 0
    for number in range(count):
        classes = rng.choice(width := 2 + number % 4, groups.max() + 1, p=rng.dirichlet([2] * width))[groups]
        numbers = rng.normal(size=groups.max() + 1)[groups]
        attribute = Attribute(classes, list("abcde")) if number % 3 else Attribute(numbers, None)
        flagged += audit(p, attribute)["figures"]["pvalue"] <= 0.05
    print(f"Of {count} random attributes, {flagged} are flagged at 0.05.")


def many_rows(folder: Path, rows: int = 100_000) -> None:
    rng = np.random.default_rng(0)
    patient = rng.integers(rows // 2, size=rows)
    truth, site, age, sex = (rng.integers(values, size=rows)[patient] for values in (2, 12, 90, 2))
    score = 1 / (1 + np.exp(1 - truth - site / 12 - rng.normal(size=rows)))
    columns = {"patient": patient, "truth": truth, "score": score, "site": site, "age": age, "sex": sex}
    pd.DataFrame(columns).to_csv(folder / "a.csv", index=False)
    flags = "audit a.csv --truth truth --score score --attributes site age sex --groups patient"
    command = [sys.executable, "-m", "kacim", *flags.split()]
    taken = machine.seconds(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    print(f"kacim audit on {rows:,} rows and three attributes: {taken:.0f} s and {peak:.2f} GB.")


if __name__ == "__main__":
    print(machine.describe())
    with tempfile.TemporaryDirectory() as work:
        many_rows(Path(work))
    false_alarms(ResultsFolder.open(sys.argv[1]))
