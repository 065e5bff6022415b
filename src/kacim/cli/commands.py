"""One function a command. Each imports what it needs, so that `report` and `--help` load no torch."""

import gc
import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from kacim.config import Settings, load_settings
from kacim.config.settings import SPECS
from kacim.errors import UserError, listing
from kacim.memory import keep_freed_memory
from kacim.progress import DownloadBar, bars, printable, say

if TYPE_CHECKING:
    from kacim.results.folder import ResultsFolder

_PREDICTIVE = 0.6  # an attribute's own AUROC


def _settings(args: Namespace) -> Settings:
    return load_settings(getattr(args, "config", None), **{name: getattr(args, name, None) for name in SPECS})


def train(args: Namespace) -> int:
    settings = _settings(args)
    from kacim.study.runner import run_study
    from kacim.training.cluster import is_first_rank

    keep_freed_memory()
    results = run_study(settings, prepare_only=args.prepare)
    if args.prepare or not is_first_rank(settings):
        return 0
    _report(results)
    records = results.records()  # none, if a shard had nothing to do
    return int(bool(records) and not any(record.finished for record in records))


def report(args: Namespace) -> int:
    gc.set_threshold(100_000)  # at Python's own, a tenth of the time goes to scanning modules and figures
    from kacim.results.folder import ResultsFolder
    from kacim.results.gallery import delete_gallery

    results = ResultsFolder.open(args.folder)
    if args.attributes or args.metadata:
        from kacim.cli.attributes import choose_attributes

        choose_attributes(results, args.attributes, args.metadata)
    if args.no_gallery:
        delete_gallery(results)
    _report(results)
    if results.damage:
        raise UserError(
            f"The report lacks what is damaged: {listing(sorted(results.damage.values()), 3, '; ')}. "
            "Repeat `kacim train` to make it again, or delete it."
        )
    return 0


def _report(results: "ResultsFolder") -> None:
    from kacim.report.build import build_report
    from kacim.report.terminal import print_summary

    print_summary(build_report(results))
    print(printable(f"Report: {results.path / 'report.html'}"))


def audit(args: Namespace) -> int:
    from kacim.cli.audit import audit_table

    return audit_table(args)


def predict(args: Namespace) -> int:
    settings, out = _settings(args), Path(args.file)
    if out.suffix.lower() != ".csv":
        raise UserError(f"--out must name a .csv file, not {out}.")
    if out.resolve() in [Path(source).resolve() for source in args.images]:
        raise UserError(f"--out {out} is also an input, and would be lost. Give another name.")
    from kacim.data.classes import has_positive
    from kacim.data.unlabelled import named_images
    from kacim.report.grids import prediction_grids
    from kacim.report.terminal import print_grids
    from kacim.training.predict import Ensemble, predict

    keep_freed_memory()
    models = Ensemble(list(map(Path, [args.model, *args.ensemble])), settings.accelerator)
    done = predict(models, *named_images(args.images, settings), out)
    if done.labelled:
        print_grids(prediction_grids(done.labelled, models.classes, has_positive(models.classes)))
    say(f"Images written to {out}: {done.written}. Left out: {done.left_out}.")
    say("This is research software, not a medical device.")
    return int(done.left_out > 0)


def data(args: Namespace) -> int:
    if args.source and args.data:
        raise UserError("Give the source once: as SOURCE or as --data.")
    args.data = args.source or args.data
    from kacim.audit.figures import auroc_alone
    from kacim.data.catalog import inspect_data

    catalog = inspect_data(_settings(args))
    found = catalog.description
    alone = {
        name: auroc_alone(catalog.labels, attribute.subgroups().indices, catalog.groups)
        for name, attribute in catalog.attributes.items()
    }
    if args.json:
        print(json.dumps(asdict(found) | {"labels": catalog.source_labels, "auroc_alone": alone}, indent=2))
        return 0
    lines = [f"{found.name}: {found.images} images in {found.groups} groups"]
    for name, count in found.classes.items():
        lines.append(f"  {count:>8}  {count / found.images:6.1%}  {name}" + "  (positive)" * (name == found.positive))
    if catalog.source_labels.keys() != found.classes.keys():
        lines.append("Labels: " + ", ".join(f"{name} {count}" for name, count in catalog.source_labels.items()))
    lines.append(f"Source: {catalog.how}")
    for name, auroc in alone.items():
        if auroc is not None and auroc >= _PREDICTIVE:
            lines.append(
                f"Warning: {name} alone predicts the label, with an AUROC of {auroc:.2f}. A model may lean on it."
            )
        elif auroc is not None:
            lines.append(f"Attribute: {name} alone has an AUROC of {auroc:.2f}.")
    lines += [f"Note: {note}" for note in found.notes]
    lines += [f"Left out: {name}: {why}" for name, why in found.skipped.items()]
    print(printable("\n".join(lines)))
    return 0


def measure(args: Namespace) -> int:
    from kacim.cli.measure import measure

    return measure(args)


def extract(args: Namespace) -> int:
    from kacim.extraction.comparison import Protocol, compare
    from kacim.extraction.datasets import load_datasets
    from kacim.extraction.report import print_ranking, write_report
    from kacim.own_files import OwnFiles
    from kacim.results.folder import COMPARISON_FILES

    protocol = Protocol.checked(args.methods, args.dimensions, args.seed, args.runs, args.pairwise_batch)
    datasets = load_datasets(args.tables, args.target, args.ignore, args.labels, args.decimal)
    own = OwnFiles(Path(args.out), COMPARISON_FILES, any(Path(args.out).glob("fits/*/*-seed*.json")))
    print_ranking(write_report(compare(datasets, protocol, own.folder), protocol, own))
    print(printable(f"Tables and figure: {args.out}"))
    return 0


def fetch(args: Namespace) -> int:
    from rich.progress import DownloadColumn

    from kacim.data import ham10000

    print(ham10000.TERMS, flush=True)
    with bars(DownloadColumn()) as display:
        folder = ham10000.fetch(Path(args.to), lambda name: DownloadBar(display, name), args.server or ham10000.SERVER)
    say(f"HAM10000 is in {folder}, checked. Train on it with --data {folder}, the default for data/ham10000.")
    return 0
