"""Public data sets' layouts and people's files: each is read right, or refused with its cause."""

import io
import json
import os
import shutil
import tarfile
import zipfile
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image, ImageOps
from samples import class_folders, write_image, write_table

from kacim.cli.main import main
from kacim.config import load_settings
from kacim.data.catalog import inspect_data
from kacim.data.pixels import read_image
from kacim.plumbing.errors import UserError

SEEDS = count()
TWO = {"benign": 3, "malignant": 2}


def inspect(data, **settings):
    return inspect_data(load_settings(data=str(data), **settings))


def found(data, **settings):
    return inspect(data, **settings).description


def images(*names):
    for name in names:
        write_image(Path(name), next(SEEDS))


def table(labels, groups="abcdefgh"):
    images(*(f"{row}.png" for row in range(len(labels))))
    return write_table(Path("t.csv"), [["id", "label", "lesion_id"], *zip(range(len(labels)), labels, groups)])  # noqa: B905


def has_note(description, *texts):
    return any(all(text in note for text in texts) for note in description.notes)


@pytest.mark.parametrize("last", ["3,b,x", '3,b,5"'])
def test_a_stray_quote_hides_no_rows(last):
    table("abab").write_text(f'id,label,note\n0,a,x\n1,b,"itchy mole\n2,a,x\n{last}\n')
    with pytest.raises(UserError, match="row 3 has a quote"):
        inspect("t.csv")
    Path("t.csv").write_text('id,label,note\n0,a,x\n1,b,"itchy\nred, raised"\n2,a,"x\n"\n3,b,x\n')
    assert found("t.csv").images == 4


@pytest.mark.parametrize("missing", ["NA", "<NA>", "#N/A", "nan"])
def test_one_rule_says_what_is_missing_and_such_a_class_can_be_asked_for(missing):
    path = table(["no", "yes", "no", missing], ["p", missing, missing, "q"])
    with pytest.raises(UserError, match=f"3.png: has no label.*--keep-labels {missing}"):
        inspect(path, positive="yes")
    skipping = found(path, skip_bad=True)
    assert (skipping.classes, skipping.groups) == ({"no": 2, "yes": 1}, 3)
    assert found(path, positive=missing).classes == {f"not {missing}": 3, missing: 1}
    assert found(path, keep_labels=missing).classes == {missing: 1, "no": 2, "yes": 1}


def test_joined_findings():
    path = table(["No Finding", "Effusion", "Effusion|Mass", "Edema; effusion", "Mass|Edema"])
    assert found(path, positive="Effusion").classes == {"not Effusion": 2, "Effusion": 3}
    assert found(path, positive="Mass").classes == {"not Mass": 3, "Mass": 2}
    assert has_note(found(path), "mix of findings")
    with pytest.raises(UserError, match="may include the finding"):
        inspect(table(["No", "Effusion", "Effusion, Mass"]), positive="Effusion")
    assert found("t.csv", positive="Effusion", keep_labels="Effusion, Mass").classes["Effusion"] == 1


def test_spellings_of_an_id_are_one_group_and_leading_zeros_count():
    assert found(table("abababab", ["Lb1", "lb1", "12", "12.0", "7", "007", "x", "x "])).groups == 5


def test_a_table_in_each_side_of_a_split():
    for side in ("train", "valid", "test"):
        images(f"set/{side}/0.png", f"set/{side}/1.png")
        Path(f"set/{side}/_classes.csv").write_text("filename, ridged, smooth\n0.png, 0, 1\n1.png, 1, 0\n")
    assert found("set").classes == {"ridged": 3, "smooth": 3} and "own split is used" in found("set").facts[0]
    catalog = inspect(shutil.make_archive("set", "zip", "set"), split_column="split")
    sides = dict(zip(catalog.paths, catalog.columns["split"], strict=True))
    assert sides["valid/0.png"] == "val" and sides["test/1.png"] == "test"


def test_json_lines():
    rows = [{"file_name": f"{side}/{n}.png", "label": n} for side in ("train", "test") for n in (0, 1)]
    images(*(f"set/{row['file_name']}" for row in rows), "set/test/extra.png")
    Path("set/metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert found("set").classes == {"0": 2, "1": 2}
    assert has_note(found("set"), "no row names", "test/extra.png") and "own split is used" in found("set").facts[0]


@pytest.mark.parametrize("sides", [("train_set", "val_set"), ("seg_train/seg_train", "seg_test"), ("Train2", "TestB")])
def test_sides_by_other_names_are_no_classes(sides):
    for position, side in enumerate(sides):
        class_folders(Path("set", side), TWO, 10 * position)
    assert found("set").classes == {"benign": 6, "malignant": 4}


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["train", "test"], "sides of a split"),
        (["imgs_part_1", "imgs_part_2"], "numbered parts"),
        (["images_001/images", "images_002/images"], "numbered parts"),
        (["Graz/benign", "Graz/malignant", "Rome/benign"], "sources, with the classes"),
        (["grade_1", "grade_2"], None),
        (["train", "truck"], None),
        (["mask", "no_mask"], None),
        (["NA", "EU"], None),
    ],
)
def test_folders_that_look_like_something_else_are_a_question(folders, cause):
    images(*(f"set/{folder}/0.png" for folder in folders))
    if cause:
        with pytest.raises(UserError, match=f"{cause}.*--folder-labels"):
            inspect("set")
    assert set(found("set", folder_labels=bool(cause), group_column="none").classes) == {
        folder.split("/")[0] for folder in folders
    }


def test_a_table_beside_folders_comes_first():
    def beside(header, *rows):
        return write_table(Path("set/t.csv"), [header, *([f"{n}.png", *row] for n, row in enumerate(rows))])

    images("set/a/0.png", "set/a/1.png", "set/b/2.png")
    alone = inspect("set").fingerprint(range(3))
    for harmless in (["file", "label"], ["file", "age"], ["path", "label", "p_a", "p_b"]):
        beside(harmless, *("112" if len(harmless) == 2 else "abb"))
        assert inspect("set").fingerprint(range(3)) == alone
    write_table(Path("set/t.csv"), [["id", "category"], ["a", "apple"], ["b", "bean"]])
    assert inspect("set").fingerprint(range(3)) == alone
    beside(["file", "label", "patient"], "ap", "ap", "bq")
    assert found("set").groups == 2
    beside(["file", "label"], *"xyy")
    with pytest.raises(UserError, match=r"t.csv and the folders.*differ"):
        inspect("set")
    assert found("set", label_column="label").classes == {"x": 1, "y": 2}
    assert inspect("set", folder_labels=True).fingerprint(range(3)) == alone


def test_a_sample_submission_is_no_second_half_of_the_labels():
    images("set/train/0.png", "set/train/1.png", "set/test/2.png")
    write_table(Path("set/train.csv"), [["image_name", "target"], [0, 0], [1, 1]])
    write_table(Path("set/sample_submission.csv"), [["image_name", "target"], [2, 0]])
    with pytest.raises(UserError, match="several tables"):
        inspect("set")


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{0}/{0} (1).png", "{0}/{0} (1)_mask.png"),
        ("{0}/{0}.jpg", "{0}/{0}_segmentation.png"),
        ("{0}/images/1.png", "{0}/masks/1.png"),
        ("images/{0}/1.png", "overlays/{0}/1.png"),
    ],
)
def test_masks_are_named_and_left_out(image, mask):
    images(*(f"set/{pattern.format(name)}" for name in TWO for pattern in (image, mask)))
    assert found("set").classes == {"benign": 1, "malignant": 1} and has_note(found("set"), "Masks", "left out: 2")


def test_paths_that_start_in_an_absent_folder():
    images("set/train/p0/view.png", "set/train/p1/view.png")
    rows = [["Path", "Label"], ["Scans/train/p0/view.png", "0.0"], ["Scans/train/p1/view.png", "1.0"]]
    assert found(write_table(Path("set/train.csv"), rows)).images == 2
    rows = [["Path", "Label"], ["test/p0/view.png", 0], ["test/p1/view.png", 1]]
    with pytest.raises(UserError, match="None of the images"):
        inspect(write_table(Path("test.csv"), rows), image_root="set/train")


def test_a_folder_a_lesion():
    images(*(f"set/input/IL_{lesion}/{view}.png" for lesion in range(4) for view in "ab"))
    write_table(Path("set/truth.csv"), [["case", "MEL", "NV"], *([f"IL_{n}", n % 2, 1 - n % 2] for n in range(4))])
    read = found("set/truth.csv", path_column="case")
    assert (read.images, read.groups, read.classes) == (8, 4, {"MEL": 4, "NV": 4})
    with pytest.raises(UserError, match="--path-column case"):
        inspect("set")


def test_a_count_above_columns_that_spaces_separate():
    images("0.png", "1.png", "2.png")
    Path("t.txt").write_text("3\nRaised Dark \n0.png -1 -1\n1.png  1 -1\n2.png -1  1\n")
    assert found("t.txt", label_column="Dark").classes == {"-1": 2, "1": 1}


def tar(*links):
    class_folders(Path("set"), TWO)
    images("set/.store/m.png")
    with tarfile.open("set.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add("set", ".")
        for kind, target in links:
            link = tarfile.TarInfo("malignant/link.png")
            link.type, link.linkname = kind, target
            archive.addfile(link)
    return Path("set.tar")


def test_links_in_a_tar_are_counted_named_or_refused():
    assert found(tar((tarfile.SYMTYPE, "../.store/m.png"))).classes["malignant"] == 3
    assert (
        "link to nothing"
        in found(tar((tarfile.SYMTYPE, "../../set/benign/0.png")), skip_bad=True).skipped["malignant/link.png"]
    )
    with pytest.raises(UserError, match=r"can't be unpacked.*nowhere"):
        inspect(tar((tarfile.LNKTYPE, "nowhere.png")))


@pytest.mark.parametrize("into_header", [0, 100])
def test_a_tar_cut_at_a_header_is_refused(into_header):
    with tarfile.open(path := tar()) as archive:
        os.truncate(path, archive.getmembers()[-1].offset + into_header)
    with pytest.raises(UserError, match="cut or damaged"):
        inspect(path)


def test_a_damaged_xz_is_refused():
    path = Path(shutil.make_archive("set", "xztar", class_folders(Path("set"), TWO)))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    assert main(["data", str(path)]) == 2


def test_a_zip_with_backslashes_and_a_member_that_is_no_image():
    with zipfile.ZipFile("set.zip", "w") as archive:
        for path in class_folders(Path("set"), TWO).glob("*/*"):
            archive.writestr(f"{path.parent.name}\\{path.name}", path.read_bytes())
        archive.writestr("benign\\scan.nii", "")
    assert found("set.zip").classes == TWO and has_note(found("set.zip"), "Other files", "benign/scan.nii")


def test_an_image_with_a_broken_exif_tag_is_read_upright():
    exif, content = Image.Exif(), io.BytesIO()
    exif[0x0112], exif[0x010F] = 3, "camera"
    Image.linear_gradient("L").save(content, "JPEG", exif=exif)
    Path("bad.jpg").write_bytes(content.getvalue().replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02"))
    with pytest.raises(Exception), Image.open("bad.jpg") as image:  # noqa: B017
        ImageOps.exif_transpose(image)
    pixels = read_image(Path("bad.jpg"), 8)
    assert pixels[0].mean() > 200 > 50 > pixels[-1].mean()


def test_a_parquet_file_does_not_replace_class_folders():
    root = class_folders(Path("images"), {"cat": 3, "dog": 3})
    paths = sorted(path.relative_to(root).as_posix() for path in root.rglob("*.png"))
    pd.DataFrame({"path": paths, "label": list("ababab")}).to_parquet(root / "clusters.parquet")
    assert inspect_data(load_settings(data=root)).description.classes == {"cat": 3, "dog": 3}
