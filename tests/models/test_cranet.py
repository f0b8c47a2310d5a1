"""CRANet's sparse path against the dense equations in benchmarks/dense.py."""

import dense
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from reflectrec import CRANet
from reflectrec.models.autoencoder.defaults import MatrixShape
from reflectrec.models.autoencoder.inputs import AutoencoderInputs
from reflectrec.models.cranet.defaults import resolve_defaults
from reflectrec.models.cranet.neighbors import NEIGHBOR_COUNT, Neighbors
from reflectrec.models.cranet.parameters import CRANetwork
from reflectrec.training.kernel_trainer import KernelTrainer
from reflectrec.training.schedule import Schedule
from reflectrec.training.trainer import TrainingObjective

REFLECTIONS = "implicit", "free", "tied", "untied", "none", "neighbors"
ALPHA = 0.3
VARIANTS = [
    *(
        {"reflection": kind, "decay": decay}
        for kind in REFLECTIONS
        for decay in dense.DECAY_NUMERATORS
    ),
    {"penalty_target": "printed"},
    {"residual": True},
    {"reflection": "tied", "hidden": 40},  # few rows for its width, which takes the dense path
]


def build_network(events, dtype=torch.float64, **settings):
    """Return an item-oriented network with random weights, and its inputs."""
    pairs, rng = events.aggregate_pairs(), np.random.default_rng(0)
    config = CRANet.preset("paper", **{"hidden": 6, "alpha": ALPHA, "penalty_every": 1} | settings)
    config = resolve_defaults(config, MatrixShape.from_statistics(pairs.statistics, "item"), "raw")
    network = CRANetwork(config, "item", pairs.to_csr("item"), rng).to(dtype)
    with torch.no_grad():
        for weight in network.parameters():
            weight.copy_(torch.from_numpy(rng.normal(0, 0.15, weight.shape)))
    return network, AutoencoderInputs.from_interactions(pairs, "item", config.baseline, False)


def copy_weights(network):
    """Return independent float64 leaf tensors, by name."""
    weights = network.named_parameters()
    return {name: each.detach().double().clone().requires_grad_() for name, each in weights}


def compute_similarities(ratings):
    """Return CRANet-N's K: the cosines of each column's nearest columns, normalized to sum to 1."""
    normalized = ratings / (ratings.norm(dim=0) + 1e-12)
    cosines = (normalized.T @ normalized).fill_diagonal_(0)
    values, nearest = cosines.topk(min(NEIGHBOR_COUNT, len(cosines)))
    weights = values / (values.sum(1, keepdim=True) + 1e-12)
    return torch.zeros_like(cosines).scatter(1, nearest, weights)


def compute_reference(config, ratings, batch, weights):
    """Return the dense output and loss of the rows `batch`."""
    v, c = weights["projection.weight"].T, weights["hidden_bias"]
    w, b = weights["decoder.weight"], weights["output_bias"]
    t, u = weights.get("reflection_weight"), weights.get("reflection_weight.weight")
    rows, kind = ratings[batch], config.reflection
    phi = dense.compute_decay(rows, ALPHA, config.decay)
    if kind in ("implicit", "free"):
        output = dense.compute_implicit_output(rows, phi, v, t, c, w, b)
    else:
        imputed = rows
        if kind == "neighbors":
            imputed = rows + (rows == 0) * phi * (rows @ compute_similarities(ratings))
        elif kind != "none":
            imputed = dense.impute_ratings(rows, phi, v, v.T if kind == "tied" else u)
        output = dense.compute_autoencoder_output(imputed, v, c, w, b)
    if config.residual:
        output = output + rows @ v.T @ w.T
    scale = ALPHA if config.penalty_target == "scaled" else 1
    loss = dense.compute_loss(
        output, rows, v, w, t if kind == "implicit" else None, target_scale=scale
    )
    return output, loss if u is None else loss + 0.05 * u.square().sum()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernels", "torch ops"])
@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_outputs_loss_and_gradients_match_dense_equations(random_matrix, settings, dtype):
    ratings, events = random_matrix
    network, inputs = build_network(events, dtype, **settings)
    batch = np.array([0, 2, 3, 5, 6, 8])
    codes, squared_error = network.reconstruct_rows(inputs, batch, np.random.default_rng(0))
    loss = squared_error / len(batch) + (network.compute_lazy_penalty() or 0)
    for weight, penalty in network.get_penalties().items():
        loss = loss + penalty.l2 * weight.square().sum()
    loss.backward()

    weights = copy_weights(network)
    expected_output, expected_loss = compute_reference(network.config, ratings, batch, weights)
    expected_loss.backward()

    options = {"rtol": 2e-4, "atol": 2e-4, "check_dtype": False}
    assert_close(codes @ network.decoder.weight.T + network.output_bias, expected_output, **options)
    assert_close(loss, expected_loss, **options)
    for name, weight in network.named_parameters():
        assert_close(weight.grad, weights[name].grad, **options)


@pytest.mark.parametrize("reflection", REFLECTIONS)
def test_exported_factors_match_dense_output(random_matrix, reflection):
    ratings, events = random_matrix
    network, inputs = build_network(events, torch.float32, reflection=reflection)
    batch = np.arange(len(ratings))
    expected = compute_reference(network.config, ratings, batch, copy_weights(network))[0]
    factors = network.export_factors(inputs, 1.0, 1.0)
    actual = factors.score_items(np.arange(events.n_users), events.n_items)
    np.testing.assert_allclose(actual.T, expected.detach(), atol=1e-4)


def test_paper_preset_matches_dense_adam_steps(random_matrix, context):
    ratings, events = random_matrix
    network, inputs = build_network(events, torch.float32)
    expected_weights = copy_weights(network)
    optimizer = torch.optim.Adam(expected_weights.values(), lr=1e-3)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.96)
    for _ in range(8):
        optimizer.zero_grad()
        batch = np.arange(len(ratings))
        compute_reference(network.config, ratings, batch, expected_weights)[1].backward()
        optimizer.step()
        scheduler.step()

    objective = TrainingObjective(
        inputs.ratings.row_lengths, lambda rows, rng: network.reconstruct_rows(inputs, rows, rng)[1]
    )
    trainer = KernelTrainer(network, context, network.config.beta2)
    trainer.train("all", objective, Schedule(8, 32, 1e-3, "exponential"))
    for name, weight in network.named_parameters():
        assert_close(weight, expected_weights[name], rtol=0, atol=2e-5, check_dtype=False)


@pytest.mark.parametrize("hidden", [6, 40], ids=["sparse path", "dense path"])
@torch.no_grad()
def test_tied_reflection_has_non_negative_cosine_with_its_input(random_matrix, hidden):
    """Eq. 7 and 8: V·R · V·(o ∘ VᵀV·R) = ‖o ∘ VᵀV·R‖². With an untied U, the sign is free."""
    ratings, events = random_matrix
    tied, inputs = build_network(events, reflection="tied", hidden=hidden)
    untied = build_network(events, reflection="untied", hidden=hidden)[0]
    v = tied.projection.weight.T
    untied.projection.weight.copy_(v.T)
    untied.reflection_weight.weight.sub_(v.T)
    projected, scale = ratings @ v.T, torch.ones(len(ratings), 1, dtype=torch.float64)

    tied_products, untied_products = (
        (projected * network.encoder.compute_reflection(inputs.ratings, projected, scale)).sum(1)
        for network in (tied, untied)
    )

    assert_close(tied_products, ((ratings == 0) * (projected @ v)).square().sum(1))
    assert tied_products.min() >= 0 and tied_products.max() > 0
    assert untied_products.min() < 0


def test_tied_reflection_is_invariant_to_orthogonal_basis(random_matrix):
    """Eq. 10: with Q·V for V, Eq. 1 and 2 give the same vector, so V·R̃ is only rotated."""
    ratings, events = random_matrix
    network, inputs = build_network(events, reflection="tied")
    q = torch.linalg.qr(torch.from_numpy(np.random.default_rng(1).normal(size=(6, 6))))[0]
    v, phi = network.projection.weight.detach().T.clone(), dense.compute_decay(ratings, ALPHA)
    rotated = q @ v
    expected = dense.impute_ratings(ratings, phi, v, v.T)
    assert_close(dense.impute_ratings(ratings, phi, rotated, rotated.T), expected)

    with torch.no_grad():
        before = network.encoder(inputs.ratings).logit() - network.hidden_bias
        network.projection.weight.copy_(rotated.T)
        after = network.encoder(inputs.ratings).logit() - network.hidden_bias
    assert_close(after, before @ q.T)


def test_neighbors_do_not_impute_observed_entries(random_matrix):
    ratings, events = random_matrix
    rows = events.aggregate_pairs().to_csr("item")
    imputed = Neighbors.from_vectors(rows, "item").impute_entries(rows).to_scipy().toarray()
    assert imputed.any() and not imputed[ratings.numpy() != 0].any()
