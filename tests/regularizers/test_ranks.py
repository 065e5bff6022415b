"""Two processes, each with a part of a batch, against one process with all of it."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import pytorch_lightning as pl
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision
from torch.testing import assert_close

from kacim import InvarianceLoss, KacIMCallback, KacIMLoss
from kacim.regularizers import rivals

CASES = {
    "halves": (12, {}),
    "unequal": (5, {}),
    "empty": (0, {}),
    "balanced": (3, {"balanced": True}),
    "mask": (7, {"max_pixels": 4}),
    "many": (5, {"frequencies": 4, "balanced": True}),
    "many, empty": (0, {"frequencies": 4}),
    "numbers": (5, {}),
    "sites": (5, (3, 2)),
    "sites, empty": (0, (3, 2)),
    "ages": (7, (1, 2)),
    "numbers given": (7, (3, 1)),
    "hsic": (5, rivals.HSICLoss),
    "dcor": (0, rivals.DistanceCorrelationLoss),
    "mi": (12, rivals.MutualInformationLoss),
    "supcon": (5, rivals.SupConLoss),
}
COMPILED = ["unequal", "numbers", "sites"]


def batch(step, masks=False):
    generator = torch.Generator().manual_seed(step)
    labels = torch.randint(3, (24, 4, 4) if masks else (24,), generator=generator)
    return torch.randn(24, 5, 4, 4, generator=generator, dtype=torch.float64), labels


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(5, 6, 1), nn.Tanh()).double()


def train(case, rank=None, compiled=False):
    cut, options = CASES[case]
    rows = {None: slice(None), 0: slice(cut), 1: slice(cut, None)}[rank]
    if isinstance(options, tuple):  # ranks agree even if their seeds do not
        term = InvarianceLoss(6, *options, fresh=4, learned=2, seed=rank or 0).double()
    else:
        term = options(6, 3) if callable(options) else KacIMLoss(6, 3, **options)
    model = nn.ModuleList([network(), term])
    forward = model[0] if rank is None else nn.parallel.DistributedDataParallel(model[0])
    call = torch.compile(term, fullgraph=True, backend="aot_eager") if compiled else term
    seen = []
    for step in range(3):
        x, labels = batch(step, case == "mask")
        inputs, numbers = [labels], x[:, 0, 0, 0]
        if case == "numbers":
            inputs = [x[:, :3, 0, 0].where(x[:, :3, 0, 1] < 1, torch.nan) / 1e4]
        if isinstance(options, tuple):
            inputs = [numbers if options[0] == 1 else labels, numbers if options[1] == 1 else torch.arange(24) % 2]
        model.zero_grad()
        value = call(forward(x[rows]), *(each[rows] for each in inputs))
        value.backward()
        seen.append([value.detach(), *(values.grad.clone() for values in model.parameters())])
    return seen, {name: each for name, each in term.state_dict().items() if name not in ("draws", "keys")}


def in_groups_of_one(rank):
    """Each rank has a group and a batch of its own."""
    group = None if rank is None else [dist.new_group([each]) for each in range(2)][rank]
    values = []
    for term in (KacIMLoss(5, 3, process_group=group), InvarianceLoss(5, 3, process_group=group)):
        pickle.dumps(term)
        values.append([copy.deepcopy(term)(*batch(each)) for each in range(2) if rank in (None, each)])
    return torch.tensor(values)


def under_fsdp(rank):
    model = nn.ModuleList([nn.Linear(5, 6), KacIMLoss(6, 3)])
    model.forward = lambda x, labels: model[1](model[0](x), labels)
    narrow = MixedPrecision(torch.bfloat16, torch.bfloat16, torch.bfloat16)
    sharded = FullyShardedDataParallel(model, device_id=torch.device("cpu"), mixed_precision=narrow)
    for step in range(3):
        x, labels = batch(step)
        value = sharded(x[rank::2, :, 0, 0].float(), labels[rank::2])
        value.backward()
    return value.detach(), model[1].state_dict()


class Module(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = network()

    def training_step(self, batch):
        return self.encoder(batch[0]).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.3)


def fit(rank=None):
    model, rows = Module(), slice(None) if rank is None else slice(rank, None, 2)
    trainer = pl.Trainer(
        accelerator="cpu",
        devices=1 if rank is None else 2,
        max_epochs=1,
        accumulate_grad_batches=2,
        barebones=True,
        callbacks=KacIMCallback("encoder", 1.0, 3),
    )
    trainer.fit(model, ([part[rows] for part in batch(step)] for step in range(4)))
    return model.state_dict()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    shared = os.environ | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, __file__]
    workers = [subprocess.Popen(command, cwd=folder, env=shared | {"LOCAL_RANK": rank}) for rank in "01"]
    try:
        assert [worker.wait(240) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_two_ranks_give_the_values_gradients_and_state_of_one(ranks, case):
    for found in ranks:
        assert_close(found[case], train(case))
    assert_close(ranks[0][case][1], ranks[1][case][1], atol=0, rtol=0)


@pytest.mark.slow
def test_the_callback_under_ddp_gives_the_weights_of_one_process(ranks):
    for found in ranks:
        assert_close(found["callback"], fit())


@pytest.mark.slow
@pytest.mark.parametrize("case", COMPILED)
def test_two_ranks_compile_as_one_graph(ranks, case):
    for found in ranks:
        assert_close(found["compiled"][case], train(case))


@pytest.mark.slow
def test_a_process_group_holds_the_only_ranks_that_count(ranks):
    assert_close(torch.cat([found["groups"] for found in ranks], dim=1), in_groups_of_one(None))


@pytest.mark.slow
def test_under_fsdp_the_frequencies_stay_in_float32(ranks):
    value, state = ranks[0]["fsdp"]
    assert value.dtype == state["alpha"].dtype == state["moments"].dtype == torch.float32 and state["steps"] == 3
    assert (state["alpha"] != state["alpha"].bfloat16()).all()
    assert_close(ranks[0]["fsdp"], ranks[1]["fsdp"], atol=0, rtol=0)


if __name__ == "__main__":
    rank = int(os.environ["LOCAL_RANK"])
    dist.init_process_group("gloo", Path("store").absolute().as_uri(), rank=rank, world_size=2)
    found = {case: train(case, rank) for case in CASES}
    found["compiled"] = {case: train(case, rank, compiled=True) for case in COMPILED}
    found.update(groups=in_groups_of_one(rank), fsdp=under_fsdp(rank), callback=fit(rank))
    torch.save(found, f"{rank}.pt")
    dist.destroy_process_group()
