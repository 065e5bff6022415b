"""One function a command. Each imports what it needs, so that only `train` loads torch."""

import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from kacim.config import FIELDS, Settings, load_settings
from kacim.errors import UserError
from kacim.progress import DownloadBar, bars, printable, say

if TYPE_CHECKING:
    from kacim.results import ResultsFolder


def _settings(args: Namespace) -> Settings:
    return load_settings(args.config, **{item.name: getattr(args, item.name, None) for item in FIELDS.values()})


def train(args: Namespace) -> int:
    settings = _settings(args)
    from kacim.study.runner import run_study
    from kacim.training.hardware import Hardware

    results = run_study(settings, prepare_only=args.prepare)
    if args.prepare or not Hardware.choose(settings).leads:
        return 0
    return 0 if _report(results) or not results.records() else 1  # a shard may have had nothing to do


def report(args: Namespace) -> int:
    from kacim.results import ResultsFolder

    _report(ResultsFolder.open(args.folder))
    return 0


def _report(results: "ResultsFolder") -> bool:
    """Build and print the report, and return whether any run has finished."""
    from kacim.report.build import build_report
    from kacim.report.terminal import print_summary

    summary = build_report(results)
    print_summary(summary)
    print(printable(f"Report: {results.path / 'report.html'}"))
    return bool(summary.arms)


def data(args: Namespace) -> int:
    if args.source and args.data:
        raise UserError("Give the source once: as SOURCE or as --data.")
    args.data = args.source or args.data
    from kacim.data.catalog import inspect_data

    catalog = inspect_data(_settings(args))
    found = catalog.description
    if args.json:
        print(json.dumps(asdict(found) | {"labels": catalog.source_labels}, indent=2))
        return 0
    lines = [f"{found.name}: {found.images} images in {found.groups} groups"]
    for name, count in found.classes.items():
        lines.append(f"  {count:>8}  {count / found.images:6.1%}  {name}" + "  (positive)" * (name == found.positive))
    if catalog.source_labels.keys() != found.classes.keys():
        lines.append("Labels: " + ", ".join(f"{name} {count}" for name, count in catalog.source_labels.items()))
    lines += [f"Note: {note}" for note in found.notes]
    lines += [f"Left out: {name}: {why}" for name, why in found.skipped.items()]
    print(printable("\n".join(lines)))
    return 0


def fetch(args: Namespace) -> int:
    from rich.progress import DownloadColumn

    from kacim.data import ham10000

    print(ham10000.TERMS, flush=True)
    with bars(DownloadColumn()) as display:
        folder = ham10000.fetch(Path(args.to), lambda name: DownloadBar(display, name), args.server or ham10000.SERVER)
    say(f"HAM10000 is in {folder}, checked. Train on it with --data {folder}, the default for data/ham10000.")
    return 0
