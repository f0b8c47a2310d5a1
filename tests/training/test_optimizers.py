import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.embedding import EmbeddingTable
from reflectrec.training.optimizers import FusedAdam
from reflectrec.training.penalty import Penalty


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch ops"])
def test_fused_adam_matches_torch_adam(dtype):
    rng = np.random.default_rng(0)
    initial_weight = torch.from_numpy(rng.normal(size=(30, 7))).to(dtype)
    table, reference = EmbeddingTable(initial_weight.clone()), nn.Parameter(initial_weight.clone())
    optimizer = FusedAdam(table, {table.weight: Penalty(l2=0.1, l1=0.02)}, {}, beta2=0.99)
    optimizer.param_groups[0]["lr"] = 0.01
    reference_optimizer = torch.optim.Adam([reference], lr=0.01, betas=(0.9, 0.99))
    for _ in range(10):
        rows = CSRMatrix(np.array([0, 6, 6, 9]), rng.permutation(30)[:9].astype(np.int32), None, 30)
        rows = rows.with_values(rng.normal(size=9))
        optimizer.zero_grad()
        table.compute_sampled_products(table.embed_bags(rows), rows).square().sum().backward()
        optimizer.step()
        matrix = torch.from_numpy(rows.to_scipy().toarray()).to(dtype)
        loss = (matrix @ reference @ reference.T)[matrix != 0].square().sum()
        reference_optimizer.zero_grad()
        (loss + 0.1 * reference.square().sum() + 0.02 * reference.abs().sum()).backward()
        reference_optimizer.step()
    assert_close(table.weight, reference, atol=1e-5, rtol=0)
