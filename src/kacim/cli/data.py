"""`kacim data`: say what a source of images holds."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from kacim.cli.arguments import add_config_flag, add_settings, settings_from
from kacim.config.settings import SPECS
from kacim.plumbing.errors import UserError
from kacim.plumbing.progress import printable

_PREDICTIVE = 0.6  # an attribute's own AUROC
SUMMARY = "show what a source holds, decoding every image"


def add_arguments(parser: ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("source", nargs="?", metavar="SOURCE", help="as --data")
    add_config_flag(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings(parser, ("data",), SPECS.keys() - {"test_image_root", "separate_groups"})


def run(args: Namespace) -> int:
    if args.source and args.data:
        raise UserError("Give the source once: as SOURCE or as --data.")
    args.data = args.source or args.data
    from kacim.audit.findings import auroc_alone
    from kacim.data.catalog import inspect_data

    catalog = inspect_data(settings_from(args))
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
