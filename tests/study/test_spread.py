"""However a study is spread or interrupted, it gives the results of one undisturbed process."""

import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import samples
from samples import read_rows, tiny_flags, tiny_settings

from kacim.cli.main import main
from kacim.config import Settings
from kacim.plumbing import atomic
from kacim.results.folder import ResultsFolder
from kacim.study.arms import plan_arms
from kacim.study.display import StudyDisplay
from kacim.study.plan import plan_runs, shard_of
from kacim.study.runner import run_study
from kacim.training.workspace import Workspace

STUDY = {"runs": 3, "epochs": 4}


def outputs(out="out"):
    return {str(path.relative_to(out)): path.read_bytes() for path in Path(out).glob("runs/*/*.csv")}


@pytest.fixture(scope="module")
def undisturbed(lesions, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    run_study(tiny_settings(lesions, out=out, cache_dir=out / "cache", **STUDY))
    assert len(outputs(out)) == 12
    return outputs(out)


def start(lesions, *flags, env=None):
    command = [sys.executable, "-m", "kacim", "train", *tiny_flags(lesions, **STUDY), *flags]
    return subprocess.Popen(command, env=os.environ | (env or {}))


@pytest.mark.parametrize("parts", [1, 2, 5, 7, 40])
def test_shards_divide_the_runs(parts):
    runs = plan_runs(plan_arms(Settings(lambdas=(0.1, 0.2))), 3, 5)
    shards = [shard_of(runs, (part, parts)) for part in range(parts)]
    assert sorted(map(str, runs)) == sorted(str(run) for shard in shards for run in shard)
    assert sum(map(bool, shards)) == min(parts, 15)


@pytest.mark.slow
def test_two_shards_at_once_inside_a_slurm_job(lesions, undisturbed):
    Path("hpc_ckpt_1.ckpt").write_text("stale")
    job = {"SLURM_NTASKS": "2", "SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "study", "SLURM_PROCID": "1"}
    shards = [start(lesions, "--shard", f"{part}/2", "--logger", "csv", env=job) for part in range(2)]
    assert [shard.wait(300) for shard in shards] == [0, 0]
    assert (
        outputs() == undisturbed and len(read_rows("out/runs.csv")) == len(list(Path().glob("out/logs/*/*.csv"))) == 6
    )
    assert sorted(path.name.split("-")[0] for path in Path("data/.cache").iterdir()) == ["pixels", "traits"]


@pytest.mark.slow
def test_two_devices(lesions, undisturbed):
    run_study(tiny_settings(lesions, devices=2, **STUDY), callbacks=lambda run: Path(run.name).touch())
    assert outputs() == undisturbed and Path("kacim-0.1-seed2").exists()


@pytest.mark.slow
def test_with_a_frozen_encoder_only_the_workers_encode(lesions, monkeypatch):
    with monkeypatch.context() as patch:  # the workers are new processes, which lack this patch
        patch.setattr(Workspace, "features", property(lambda _: pytest.fail("the parent used a device")))
        run_study(tiny_settings(lesions, freeze=True, devices=2, runs=1))
    run_study(tiny_settings(lesions, freeze=True, runs=1, out="alone"))
    assert len(outputs()) == 4 and outputs() == outputs("alone")
    assert len(list(Path("data/.cache").glob("features-*"))) == 1


@pytest.mark.slow
def test_killed_and_started_again(lesions, undisturbed):
    for number, code in ((signal.SIGKILL, -9), (signal.SIGTERM, 143)):
        before = set(Path("out").glob("runs/*/checkpoint-*"))
        process = start(lesions, "--checkpoint-seconds", "0")
        while process.poll() is None and not set(Path("out").glob("runs/*/checkpoint-*")) - before:
            time.sleep(0.005)
        process.send_signal(number)
        assert process.wait(60) == code
    run_study(tiny_settings(lesions, **STUDY))
    assert outputs() == undisturbed
    left = {path.name for path in Path("out").glob("runs/*/*")}
    assert left == {"run.json", "curves.csv", "predictions.csv", "controls.json"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "code", "share", "steps_again"),
    [(signal.SIGINT, 130, 0.1, 12), (signal.SIGUSR1, 143, 0.55, 6), (signal.SIGTERM, 143, 0.95, 0)],
)
def test_a_stopped_run_resumes_from_its_last_epoch(lesions, undisturbed, monkeypatch, number, code, share, steps_again):
    def stop_in_the_second_run(display, run, reached):
        if run.arm.weight and reached >= share:
            signal.raise_signal(number)

    with monkeypatch.context() as patch:
        patch.setattr(StudyDisplay, "advance", stop_in_the_second_run)
        patch.setattr(StudyDisplay, "finish", lambda *_: None)
        assert main(["train", *tiny_flags(lesions, **STUDY, checkpoint_seconds=0)]) == code
    assert [str(record.run) for record in ResultsFolder.open("out").records()] == ["baseline, seed 0"]

    shares = []
    monkeypatch.setattr(StudyDisplay, "advance", lambda display, run, reached: shares.append(reached))
    monkeypatch.setattr(StudyDisplay, "finish", lambda *_: None)
    run_study(tiny_settings(lesions, **STUDY | {"runs": 1}))
    assert len(shares) == steps_again + 4  # test batches
    assert len(outputs()) == 4 and outputs().items() <= undisturbed.items()


@pytest.mark.slow
def test_a_full_disk_and_a_damaged_checkpoint_lose_nothing_for_good(lesions, undisturbed, monkeypatch, capsys):
    def full_disk(path, text, write=atomic.write_text):
        if path.name == "run.json":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, text)

    with monkeypatch.context() as patch:
        patch.setattr(atomic, "write_text", full_disk)
        assert main(["train", *tiny_flags(lesions, **STUDY, checkpoint_seconds=0)]) == 1
    assert "Free some space" in capsys.readouterr().err and ResultsFolder.open("out").records() == []
    (checkpoint,) = Path("out").glob("runs/*/checkpoint-*")
    checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    run_study(tiny_settings(lesions, **STUDY))
    assert outputs() == undisturbed


@pytest.mark.slow
def test_two_ranks_give_one_ranks_probabilities_for_an_odd_number_of_images(tmp_path):
    table = samples.lesions(tmp_path / "images", 39)
    study = {"encoder": "test_vit", "image_size": 32, "head": "linear", "batch_size": 7, "lambdas": 0.5, "patience": 2}
    alone = run_study(tiny_settings(table, out="alone", **study))
    shared = run_study(tiny_settings(table, strategy="ddp", devices=2, checkpoint_seconds=0, logger="csv", **study))
    assert len(shared.records()) == 4 and any(record.n_test % 2 for record in shared.records())
    for one, two in zip(alone.records(), shared.records(), strict=True):
        assert (two.status, two.steps, two.n_test, two.environment["ranks"]) == ("finished", one.steps, one.n_test, 2)
        assert two.by_epoch[-1] == pytest.approx(one.by_epoch[-1], abs=1e-4)
        ours, theirs = shared.predictions(two.run), alone.predictions(one.run)
        assert ours.ids == theirs.ids and ours.scores == pytest.approx(theirs.scores, abs=1e-5)
    baseline, arm = (shared.predictions(record.run).scores for record in shared.records()[:2])
    assert abs(baseline - arm).max() > 1e-3


THREAD_COUNTER = """
import torch

class Term(torch.nn.Module):
    def __init__(self, *widths):
        super().__init__()

    def forward(self, features, labels):
        with open("threads.txt", "a") as log:
            print(torch.get_num_threads(), file=log)
        return features.mean()
"""


@pytest.mark.slow
def test_ddp_keeps_the_thread_count_that_was_asked_for(lesions, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # as under srun
    Path("thread_counter.py").write_text(THREAD_COUNTER)
    run_study(tiny_settings(lesions, runs=1, lambdas=[0]))  # so that the counted run is the ranks' first
    run_study(tiny_settings(lesions, runs=1, regularizer="thread_counter.Term", strategy="ddp", devices=2, threads=3))
    assert set(Path("threads.txt").read_text().split()) == {"3"}
