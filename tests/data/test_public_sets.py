"""The commands of docs/reference/images.md, on stand-ins with each data set's folders and columns."""

import json
import shlex
from pathlib import Path

import pytest
from samples import write_image

from kacim.cli.main import main

# An image's path, the table's header and row, and the groups of 4 images. {y} is 0 or 1, and {p} one of two patients.
SETS = {
    "ISIC 2019": ("ISIC_2019_Training_Input/ISIC_{n}.jpg", "image,MEL,NV,UNK", "ISIC_{n},{y}.0,{other}.0,0.0", 2),
    "ISIC 2020": ("train/ISIC_{n}.jpg", "image_name,patient_id,diagnosis,target", "ISIC_{n},IP_{p},unknown,{y}", 2),
    "PAD-UFES-20": (
        "imgs_part_{p}/P_{n}.png",
        "patient_id,lesion_id,diagnostic,img_id",
        "PAT_{p},{n},D{y},P_{n}.png",
        2,
    ),
    "ChestX-ray14": (
        "images_00{p}/images/{n}.png",
        "Image Index,Finding Labels,Patient ID",
        "{n}.png,Mass{more},{p}",
        2,
    ),
    "CheXpert": (
        "train/patient{n}/study1/view1.jpg",
        "Path,Edema",
        "CheXpert/train/patient{n}/study1/view1.jpg,{y}.0",
        4,
    ),
    "MIMIC-CXR": ("files/p1{p}/s5{n}/{n}.jpg", "subject_id,study_id,Edema", "1{p},5{n},{y}.0", 2),
    "Camelyon17": (
        "patches/patient_00{p}_node_0/patch_patient_00{p}_node_0_x_{n}_y_32.png",
        ",patient,node,x_coord,y_coord,tumor",
        "{n},00{p},0,{n},32,{y}",
        2,
    ),
    "Waterbirds": (
        "001.Gull/Gull_{n}.jpg",
        "img_id,img_filename,y,split,place,place_filename",
        "{n},001.Gull/Gull_{n}.jpg,{y},0,{p},/o/wood/{n}.jpg",
        4,
    ),
    "MILK10k": ("Input/IL_{n}/ISIC_{n}.jpg", "lesion_id,MEL,NV", "IL_{n},{y}.0,{other}.0", 4),
}


@pytest.mark.parametrize("name", SETS)
def test_the_documented_command_reads_it(capsys, name):
    lines = (Path(__file__).parents[2] / "docs/reference/images.md").read_text(encoding="utf-8").splitlines()
    arguments = shlex.split(next(line for line in lines if line.startswith(f"| {name}")).split("`")[1])
    image, header, row, groups = SETS[name]
    cases = [{"n": n, "y": n % 2, "other": 1 - n % 2, "p": n // 2, "more": "|Effusion" * (n % 2)} for n in range(4)]
    for case in cases:
        write_image(Path(image.format(**case)), case["n"])
    Path(arguments[0]).write_text("\n".join([header, *(row.format(**case) for case in cases)]))
    if "--metadata" in arguments:
        Path(arguments[-1]).write_text(
            "image,lesion_id\n" + "".join("ISIC_{n},L{p}\n".format(**case) for case in cases)
        )
    assert main(["data", *arguments, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (list(found["classes"].values()), found["groups"]) == ([2, 2], groups)


@pytest.mark.parametrize(("flags", "groups"), [([], 3), (["--group-column", "none"], 6)])
def test_a_table_with_no_ids_is_grouped_by_the_patients_folders_in_its_paths(capsys, flags, groups):
    paths = [write_image(Path(f"train/patient{n // 2:05}/study{n}/view1.png"), n) for n in range(6)]
    Path("train.csv").write_text("Path,label\n" + "".join(f"{path},{n % 2}\n" for n, path in enumerate(paths)))
    assert main(["data", "train.csv", "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["groups"] == groups
