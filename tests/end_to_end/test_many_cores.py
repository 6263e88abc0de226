"""The simulation of many cores, which also shows whether kernels cut their work finely enough."""

import numpy as np
import pytest
import torch
from torch import nn

from bench import many_cores
from bench.replay import Job, Step
from conftest import BUILD
from support.compiled import export, symtracec


def test_a_replay_follows_the_pool():
    assert Job(2, [1, 1, 1, 1]).span() == 2
    assert Job(2, [1, 1, 1, 9]).span() == 10  # the long one is taken by its own thread, last
    assert Job(2, [9, 1, 1, 1]).span(cost_of_taking=10) == 13
    assert Step("", 5, [Job(8, [3] * 8), Job(2, [4, 1])]).time(100) == 5 + 303 + 104


@pytest.mark.parametrize("flags", [[], ["--weights=int4", "--activations=int8"]])
def test_a_product_of_one_row_has_tasks_for_16_workers(tmp_path, monkeypatch, flags):
    monkeypatch.setattr(many_cores, "BUILD", BUILD)
    model = nn.Sequential(nn.Linear(576, 576), nn.ReLU(), nn.Linear(576, 4))
    path = export(tmp_path, model, (torch.randn(2, 576),), ({0: torch.export.Dim("n")},))
    symtracec(path, "-o", tmp_path / "a.so", *flags)
    np.savez(tmp_path / "inputs.npz", np.ones((1, 576), np.float32))
    calls = many_cores.record(tmp_path / "a.so", tmp_path / "inputs.npz", 1, [16])
    assert [job for step in calls[1] for job in step.jobs] == []
    [job] = [job for step in calls[16] for job in step.jobs]
    assert job.threads == 16 <= len(job.tasks)
