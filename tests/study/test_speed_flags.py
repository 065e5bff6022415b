"""--freeze, --compile and --deterministic."""

from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from samples import read_rows, tiny_flags, tiny_settings

from kacim.cli.main import main
from kacim.plumbing.errors import UserError
from kacim.study.runner import run_study
from kacim.training import hardware, network, workspace
from kacim.training.frozen import Stages


def test_every_stage_is_pooled():
    encoder, images = timm.create_model("test_resnet", num_classes=0).eval(), torch.randn(2, 3, 32, 32)
    means = []
    for stage in (encoder.act1, encoder.layer1, encoder.layer2, encoder.layer3, encoder.layer4):
        stage.register_forward_hook(lambda module, inputs, maps: means.insert(0, maps.mean((2, 3))))
    torch.testing.assert_close(Stages(encoder)(images), torch.cat(means, dim=1))


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["test_resnet", "test_vit"])
def test_a_frozen_study_encodes_once_and_its_models_predict(lesions, monkeypatch, encoder):
    flags = ["train", "--config", "frozen", *tiny_flags(lesions, encoder=encoder, image_size=32), "--save-models"]
    assert main(flags) == 0
    assert "encoder was frozen" in Path("out/report.html").read_text(encoding="utf-8")
    saved = {arm: Path(f"out/runs/{arm}-seed1/predictions.csv") for arm in ("baseline", "kacim-0.1")}
    assert saved["baseline"].read_text() != saved["kacim-0.1"].read_text()
    table = saved["kacim-0.1"]
    assert main(["predict", str(table.parent), str(table), "--image-root", str(lesions.parent), "--out", "p.csv"]) == 0
    ours, theirs = ([float(row["p_malignant"]) for row in read_rows(path)] for path in ("p.csv", table))
    assert ours == pytest.approx(theirs, abs=1e-4) and np.ptp(ours) > 0.01
    monkeypatch.delattr(workspace, "_write_features")
    assert (
        len(run_study(tiny_settings(lesions, encoder=encoder, image_size=32, freeze=True, out="b", folds=2)).records())
        == 4
    )


@pytest.mark.parametrize("own", [{"crop": 0.7}, {"arms": [{"name": "a", "test_flips": True}]}])
def test_a_frozen_encoder_takes_no_augmentation(lesions, own):
    with pytest.raises(UserError, match="--freeze encodes each image once"):
        run_study(tiny_settings(lesions, freeze=True, **own))
    assert not Path("out").exists()


@pytest.mark.slow
def test_one_compilation_serves_a_study(lesions, monkeypatch):
    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    graphs, real = [], torch.compile
    monkeypatch.setattr(torch, "compile", lambda work, mode, dynamic: real(work, backend=backend, dynamic=dynamic))
    network.network_pass.cache_clear()
    compiled = run_study(tiny_settings(lesions, compile=True, validate=True, deterministic=True))
    network.network_pass.cache_clear()
    assert len(graphs) == 1 and not torch.are_deterministic_algorithms_enabled()
    plain = run_study(tiny_settings(lesions, validate=True, out="plain"))
    for record in compiled.records():
        assert record.environment["modes"] == ["compiled", "deterministic"]
        assert (compiled.predictions(record.run).scores == plain.predictions(record.run).scores).all()


@pytest.mark.parametrize("flags", ["avx2", "avx2 avx512_bf16"])
def test_the_plan_offers_bfloat16_where_the_cpu_has_it(lesions, monkeypatch, capsys, flags):
    monkeypatch.setattr(hardware, "_cpu_info", lambda: f"model name : Chip\nflags : {flags}\n")
    (record,) = run_study(tiny_settings(lesions, runs=1, lambdas=0, accelerator="cpu")).records()
    assert ("--precision bf16" in capsys.readouterr().err) == ("bf16" in flags)
    assert record.environment["precision"] == "32-true"


def test_freezing_a_preset_drops_its_augmentation_with_a_note(capsys):
    assert main(["train", "--config", "tuned", "--freeze", "--data", "nowhere"]) == 2
    said = capsys.readouterr().err
    assert "flips, crop, test_flips of tuned can't act" in said and "nowhere does" in said
