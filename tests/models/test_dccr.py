"""DCCR's fusion, noises and losses against the paper's equations."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from reflectrec import DAE, DCCR
from reflectrec.models.autoencoder.defaults import MatrixShape, list_candidate_configs
from reflectrec.models.autoencoder.inputs import AutoencoderInputs
from reflectrec.models.baselines.train import solve_biases
from reflectrec.models.dccr.branch import BranchNetwork, create_trainer
from reflectrec.models.dccr.defaults import resolve_defaults
from reflectrec.models.dccr.joint import DCCRNetwork
from reflectrec.models.dccr.network import apply_activation, sample_noise
from reflectrec.models.training_data import TrainingData
from reflectrec.models.validation import compute_validation_rmse

NOISES = "mask", "salt-pepper", "gaussian", "none"


def clip_straight_through(values):
    return values + (values.clamp(1, 5) - values).detach()


def convert_to_dense(matrix):
    return torch.from_numpy(matrix.to_scipy().toarray()).double()


def build_branch(events, **settings):
    """Return an item-oriented branch with the paper's preset, and its inputs."""
    pairs = events.aggregate_pairs()
    shape = MatrixShape.from_statistics(pairs.statistics, "item")
    config = resolve_defaults(DAE.preset("paper", hidden=5, **settings), shape, "raw")
    inputs = AutoencoderInputs.from_interactions(pairs, "item", config.baseline, False)
    return BranchNetwork(config, "item", inputs.ratings, np.random.default_rng(0)).double(), inputs


@pytest.mark.parametrize("layer_count", [1, 2])
@pytest.mark.parametrize("fuse", ["clipped", "unclipped"])
def test_split_first_layer_matches_eq_8(random_matrix, context, fuse, layer_count):
    training_data, rng, center = TrainingData(random_matrix[1]), np.random.default_rng(0), 3.0
    pairs = training_data.full
    config = DCCR(hidden=4, fuse=fuse, fusion_width=5, fusion_layers=layer_count)
    candidates = (
        list_candidate_configs(config, pairs.statistics, orientation, resolve_defaults)[0]
        for orientation in ("user", "item")
    )
    trainers = tuple(create_trainer(*each, training_data, context) for each in candidates)
    network = DCCRNetwork(config, trainers, pairs, center, rng).double()
    with torch.no_grad():
        for weight in network.parameters():
            weight.copy_(torch.from_numpy(rng.normal(0, 0.5, weight.shape)))
    sizes = pairs.n_users, pairs.n_items
    vectors, decoders = (
        [torch.from_numpy(rng.normal(0.7, 0.6, (size, 6))).requires_grad_() for size in order]
        for order in (sizes, sizes[::-1])
    )
    actual = network.compute_fusion_loss(*map(np.arange, sizes), vectors, decoders)

    users, items = pairs.users.astype(int), pairs.items.astype(int)
    outputs = [rows @ decoder.T for rows, decoder in zip(vectors, decoders, strict=True)]
    inputs = [clip_straight_through(each) if fuse == "clipped" else each for each in outputs]
    baselines = vectors[0][users, -2] + vectors[1][items, -2] - center
    pair_features = clip_straight_through(
        torch.stack([outputs[0][users, items], outputs[1][items, users], baselines], 1)
    )
    concatenated = torch.cat([inputs[0][users], inputs[1][items], pair_features], dim=1) - center
    readout_weights = (weights / len(weights) for weights in network.readout_weights)
    first_weights = torch.cat([*readout_weights, network.pair_weights])
    hidden = torch.sigmoid(concatenated @ first_weights + network.layers[0]["bias"])
    for layer in network.layers[1:]:
        hidden = torch.sigmoid((hidden - 0.5) @ layer["weight"] + layer["bias"])
    linear_term = (pair_features - center) @ network.mix + network.bias + center
    predictions = clip_straight_through((hidden - 0.5) @ network.output + linear_term)
    expected = (predictions - torch.from_numpy(pairs.ratings)).square().sum()

    assert_close(actual, expected)
    fusion_weights = [
        w for name, w in network.named_parameters() if not name.startswith("branches")
    ]
    leaves = [*vectors, *decoders, *fusion_weights]
    assert_close(torch.autograd.grad(actual, leaves), torch.autograd.grad(expected, leaves))


@pytest.mark.parametrize("pretrain", [True, False])
@pytest.mark.parametrize("noise", NOISES)
def test_fusion_targets_do_not_leak_into_branches(
    training_data, context, monkeypatch, noise, pretrain
):
    branch_pairs, fusion_pairs = set(), set()

    def collect_pairs(matrix, orientation):
        entries = zip(matrix.row_indices.tolist(), matrix.indices.tolist(), strict=True)
        return {entry if orientation == "user" else entry[::-1] for entry in entries}

    def create_spy(method):
        def record_inputs(network, inputs, *args, **kwargs):
            branch_pairs.update(collect_pairs(inputs.ratings, network.orientation))
            return method(network, inputs, *args, **kwargs)

        return record_inputs

    def check_targets(network, *args, compute_loss=DCCRNetwork.compute_fusion_loss):
        fusion_pairs.update(collect_pairs(network.targets, "item"))
        assert branch_pairs and not branch_pairs & fusion_pairs
        return compute_loss(network, *args)

    for name in "reconstruct_rows", "export_encoder":
        monkeypatch.setattr(BranchNetwork, name, create_spy(getattr(BranchNetwork, name)))
    monkeypatch.setattr(DCCRNetwork, "compute_fusion_loss", check_targets)
    settings = {"epochs": 2, "fusion_epochs": 1, "inputs": "raw", "batch_size": 80}
    DCCR(noise=noise, pretrain=pretrain, **settings).fit_rating(training_data, context)
    assert len(fusion_pairs) > 100
    assert len(branch_pairs) == len(training_data.full), "the final phase must use every row"


def test_noise_rates_match_paper():
    ratings, rng = np.full(400_000, 3, dtype=np.float32), np.random.default_rng(0)

    offsets, is_corrupted = sample_noise("mask", ratings, 0.1, rng)
    assert offsets is None and is_corrupted.mean() == pytest.approx(0.1, abs=0.002)

    offsets, is_corrupted = sample_noise("salt-pepper", ratings, 0.1, rng)
    values, counts = np.unique(ratings + offsets, return_counts=True)
    assert values.tolist() == [1, 3, 5]
    np.testing.assert_allclose(counts / len(ratings), [0.05, 0.9025, 0.0475], atol=0.002)
    assert (is_corrupted == (offsets != 0)).all()

    offsets, _ = sample_noise("gaussian", ratings, 0.1, rng)
    assert (offsets.mean(), offsets.std()) == pytest.approx((0, 0.1), abs=0.001)

    offsets, is_corrupted = sample_noise("none", ratings, 0.1, rng)
    assert offsets is None and not is_corrupted.any()


def test_mask_noise_removes_corrupted_ratings(training_data):
    branch, inputs = build_branch(training_data.events, noise="mask")
    corruption = branch.corrupt_inputs(inputs.ratings, inputs.ratings, np.random.default_rng(1))
    expected = inputs.ratings.select_entries(corruption.loss_weights != 1)
    assert_close(convert_to_dense(corruption.inputs), convert_to_dense(expected))
    assert len(expected.values) / len(inputs.ratings.values) == pytest.approx(0.9, abs=0.01)


def test_branch_loss_matches_eq_9(random_matrix):
    ratings, events = random_matrix
    (branch, inputs), batch = build_branch(events, noise="salt-pepper"), np.arange(events.n_items)
    loss = branch.reconstruct_rows(inputs, batch, np.random.default_rng(1))[1] / len(batch)
    for weight, penalty in branch.get_penalties().items():
        loss = loss + penalty.l2 * weight.square().sum()

    corruption = branch.corrupt_inputs(inputs.ratings, inputs.ratings, np.random.default_rng(1))
    corrupted = convert_to_dense(corruption.inputs)
    weights = convert_to_dense(inputs.ratings.with_values(corruption.loss_weights))
    assert (corrupted[ratings == 0] == 0).all() and (weights[corrupted != ratings] == 1).all()
    assert set(weights.unique().round(decimals=3).tolist()) <= {0, 0.8, 1}
    v, w = branch.projection.weight, branch.decoder.weight
    hidden = torch.sigmoid(corrupted @ v + branch.layers[0]["bias"])
    output = (events.ratings.mean() + hidden @ w.T + branch.output_bias).clamp(1, 5)
    penalty = 10 / 2 * (v.square().sum() + w.square().sum())
    expected = (weights * (output - ratings).square()).sum() + penalty
    assert_close(loss * len(batch), expected, rtol=1e-5, atol=0)


def test_r_relu_clips_with_straight_through_gradient():
    values = torch.tensor([-2.0, 2.5, 9.0], requires_grad=True)
    output = apply_activation("r-relu", values)
    output.sum().backward()
    assert output.tolist() == [1, 2.5, 5] and values.grad.tolist() == [1, 1, 1]


@pytest.mark.parametrize("greedy", [False, True])
def test_deep_batch_norm_beats_bias_and_is_batch_independent(training_data, context, greedy):
    model = DAE(layers=7, batch_norm=True, greedy=greedy, orientation="user", hidden=32)
    predictor = model.fit_rating(training_data, context).validation_scorer
    baseline_rmse = compute_validation_rmse(solve_biases(training_data.train), training_data)
    assert compute_validation_rmse(predictor, training_data) < baseline_rmse - 0.05

    for users in [7], [7, 8], [7, *range(100, 200)]:
        rows = training_data.train.to_csr("user").select_rows(np.array(users))
        actual = predictor.user_fold_in.fold_in(rows, predictor.item_vectors)[0]
        np.testing.assert_allclose(actual, predictor.user_vectors[7], atol=1e-4)
