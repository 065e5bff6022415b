"""How a study reads the table's further columns: codes that are names, and groups that are too few."""

import json
from pathlib import Path

import pytest
from samples import read_rows, tiny_settings, with_columns, write_table

from kacim import ImageDataModule
from kacim.analysis.audits import StoredAttributes
from kacim.cli.main import main
from kacim.plumbing.errors import UserError
from kacim.study.runner import run_study


@pytest.fixture
def coded_sites(lesions):
    """Thirteen sites, whose codes look like quantities. Only the first has lesions of both classes."""
    return with_columns(lesions, site=lambda n: 100 + 7 * max(0, n % 15 - 2))


def test_the_codes_in_a_column_of_labels_are_classes(coded_sites):
    as_numbers = ImageDataModule(coded_sites, image_size=8, nuisance="site", numbers="site")
    as_labels = ImageDataModule(coded_sites, image_size=8, nuisance="site", labels=["Site"])
    assert len(as_numbers.nuisance_counts()) == 4 and len(as_labels.nuisance_counts()) == 13
    assert as_numbers.store.columns["site"].max() == 184 and as_labels.store.columns["site"].max() == 12


def test_kacim_data_scores_the_codes_as_classes(coded_sites, capsys):
    def auroc_alone(*flags):
        assert main(["data", str(coded_sites), "--json", "--attributes", "site", *flags]) == 0
        return json.loads(capsys.readouterr().out)["auroc_alone"]["site"]

    assert auroc_alone("--labels", "site") > 0.75 > auroc_alone("--numbers", "site")
    assert main(["data", str(coded_sites), "--labels", "site"]) == 2
    assert "--attributes" in capsys.readouterr().err


def test_labels_are_part_of_a_folders_identity_only_for_the_nuisance(coded_sites):
    def prepare(**settings):
        return run_study(tiny_settings(coded_sites, **{"out": None} | settings), prepare_only=True)

    audited = prepare(attributes="site", labels="site")
    assert StoredAttributes.read(audited).labels == ["site"]
    assert prepare(attributes="site", numbers="site").path == audited.path

    without = prepare(nuisance="site", numbers="site").path
    assert prepare(nuisance="site", labels="site").path != without
    with pytest.raises(UserError, match="labels is None"):
        prepare(nuisance="site", labels="site", out=without)


def regrouped(lesions, group_of):
    """Return a copy of the table in which `group_of(number, label)` gives each row's group."""
    rows = [["path", "label", "patient"]]
    for number, row in enumerate(read_rows(lesions)):
        rows.append([lesions.parent / row["path"], row["label"], group_of(number, row["label"])])
    return write_table(Path("regrouped.csv"), rows)


@pytest.mark.parametrize(("groups", "warns"), [(4, True), (19, True), (20, False)])
def test_a_study_warns_of_few_groups_and_keeps_them(lesions, capsys, groups, warns):
    results = run_study(tiny_settings(regrouped(lesions, lambda number, label: number % groups)), prepare_only=True)
    assert results.study.data.groups == groups
    assert ("--group-column none" in capsys.readouterr().err) == warns
    assert any("--group-column none" in note for note in results.study.data.notes) == warns


@pytest.mark.parametrize("settings", [{}, {"folds": 3}, {"test_fraction": 0, "validate": True}])
def test_groups_too_few_to_split_are_refused_with_the_way_out(lesions, settings):
    table = regrouped(lesions, lambda number, label: "case" if label == "malignant" else "control")
    with pytest.raises(UserError, match="--group-column none"):
        run_study(tiny_settings(table, **settings), prepare_only=True)
