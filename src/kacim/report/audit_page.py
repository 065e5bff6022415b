"""The audit of a table of predictions, as a page, as files and in the terminal."""

from kacim.audit.findings import Audit, audit
from kacim.audit.table import PredictionTable
from kacim.plumbing.own_files import OwnFiles
from kacim.plumbing.progress import say
from kacim.report.audit import AuditReport
from kacim.report.build import write_page
from kacim.report.terminal import print_audit
from kacim.results.metrics import Predictions


class AuditPage:
    """Audits every model of a table on every attribute."""

    FILES = ("report.html", "audit.csv", "subgroups.csv")

    def __init__(self, table: PredictionTable) -> None:
        self.table = table
        audits = []
        for model, scores in table.models.items():
            predictions = Predictions([], table.groups.tolist(), table.truth, scores)
            for name, attribute in table.attributes.items():
                audits.append(Audit(model, None, name, **audit(predictions, attribute)))
        self.report = AuditReport(audits, table.classes)

    def write(self, own_files: OwnFiles) -> None:
        """Write the page, its figures and the CSV files."""
        about = " ".join(self.table.reading)
        write_page("audit.html", own_files, self.report, name=self.table.name, about=about, notes=self.table.warnings)

    def print(self) -> None:
        """Print how the table was read, and then the findings."""
        for line in (*self.table.reading, *self.table.warnings):
            say(line)
        print_audit(self.report)
