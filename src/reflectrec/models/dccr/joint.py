"""Both branches and the fusion as one PyTorch module, and the batches of its losses."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from reflectrec.arrays import Array
from reflectrec.data.interactions import Interactions
from reflectrec.models.autoencoder.defaults import build_schedule
from reflectrec.models.autoencoder.encoding import OFFSET_COLUMN
from reflectrec.models.autoencoder.inputs import AutoencoderInputs
from reflectrec.models.autoencoder.parameters import convert_to_arrays
from reflectrec.models.dccr.branch import BranchTrainer, build_layer, create_layer_parameters
from reflectrec.models.dccr.config import DCCRConfig
from reflectrec.models.dccr.network import Fusion, apply_activation
from reflectrec.models.dccr.readout import Readout, create_readout
from reflectrec.models.dccr.scorer import DCCRPredictor
from reflectrec.models.factors import FactorPredictor
from reflectrec.ops import sparse
from reflectrec.ops.backend import convert_like
from reflectrec.ops.embedding import gather_rows
from reflectrec.training.kernel_trainer import PenalizedNetwork
from reflectrec.training.penalty import Penalty

_INITIAL_MIX = 0.5, 0.5, 0.0  # the mean of the branches
_MIX_PRIOR_WEIGHT = 20.0


class DCCRNetwork(PenalizedNetwork):
    """Every sequence of two has the user branch at index 0 and the item branch at index 1.

    Args:
        targets: The ratings on which the fusion is trained.
        center: The mean rating.
    """

    def __init__(
        self,
        config: DCCRConfig,
        branch_trainers: tuple[BranchTrainer, BranchTrainer],
        targets: Interactions,
        center: float,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.config, self.branch_trainers, self.center = config, branch_trainers, center
        self.targets = targets.to_csr("item")
        self.branches = nn.ModuleList(trainer.network for trainer in branch_trainers)
        width = config.fusion_width if config.fusion_layers else 0
        # The first layer's weights are these divided by their row count, to suit Adam's step size.
        self.readout_weights = nn.ParameterList(
            torch.zeros(size, width, dtype=torch.float32)
            for size in (targets.n_items, targets.n_users)
        )
        self.pair_weights = nn.Parameter(torch.from_numpy(rng.normal(0, 1, (3, width))).float())
        input_sizes = ([0] + [width] * config.fusion_layers)[:-1]
        self.layers = nn.ModuleList(
            create_layer_parameters(rng, size, width, False) for size in input_sizes
        )
        self.mix = nn.Parameter(torch.tensor(_INITIAL_MIX, dtype=torch.float32))
        self.bias = nn.Parameter(torch.zeros(1, dtype=torch.float32))
        self.output = nn.Parameter(torch.zeros(width, dtype=torch.float32))

    @property
    def fusion(self) -> Fusion:
        weights = self.mix, self.bias, self.pair_weights, tuple(map(build_layer, self.layers))
        return Fusion(*weights, self.output, self.center, self.config.activation)

    def build_readout(self, branch_index: int, decoder: Tensor) -> Readout:
        activation = self.config.activation if self.config.fuse == "clipped" else None
        return create_readout(
            decoder, self.readout_weights[branch_index] / len(decoder), self.center, activation
        )

    def get_penalties(self) -> dict[Tensor, Penalty]:
        user_network, item_network = (trainer.network for trainer in self.branch_trainers)
        penalties = user_network.get_penalties() | item_network.get_penalties()
        if self.config.regularization in ("l2", "l1"):
            l2 = self.config.fusion_decay / (2 * len(self.targets))
            penalties |= {weight: Penalty(l2 / len(weight)) for weight in self.readout_weights}
            penalties[self.output] = Penalty(l2)
        return penalties

    def get_learning_rate_factors(self) -> dict[Tensor, float]:
        """The schedule is the item branch's. The factors give the other weights their own rates."""
        user_rate, item_rate = (
            build_schedule(t.network.config).peak_learning_rate for t in self.branch_trainers
        )
        factors = dict.fromkeys(self.parameters(), self.config.fusion_rate / item_rate)
        factors |= dict.fromkeys(self.branches[0].parameters(), user_rate / item_rate)
        return factors | dict.fromkeys(self.branches[1].parameters(), 1.0)

    def reconstruct_branches(
        self, inputs: Sequence[AutoencoderInputs], items: Array, rng: np.random.Generator
    ) -> tuple[Array, list[Tensor], Tensor]:
        """Sample the same fraction of users as of `items`. Return them, both codes, and Eq. 9."""
        user_count = len(inputs[0].ratings)
        sample_size = -(-user_count * max(len(items), 1) // len(inputs[1].ratings))
        users = np.sort(rng.choice(user_count, sample_size, replace=False))
        user_network, item_network = (trainer.network for trainer in self.branch_trainers)
        user_codes, user_loss = user_network.reconstruct_rows(inputs[0], users, rng)
        item_codes, item_loss = item_network.reconstruct_rows(inputs[1], items, rng)
        return users, [user_codes, item_codes], item_loss + user_loss * (len(items) / sample_size)

    def compute_joint_loss(self, items: Array, rng: np.random.Generator) -> Tensor:
        """Return the branches' losses, plus the fusion's on the targets that both batches share."""
        inputs = [trainer.train_inputs for trainer in self.branch_trainers]
        users, codes, loss = self.reconstruct_branches(inputs, items, rng)
        factors = map(_build_factors, self.branch_trainers, (users, items), codes, strict=True)
        vectors, decoders = zip(*factors, strict=True)
        return loss + self.compute_fusion_loss(users, items, vectors, decoders)

    def compute_fusion_loss(
        self, users: Array, items: Array, vectors: Sequence[Tensor], decoders: Sequence[Tensor]
    ) -> Tensor:
        """Return the loss on the targets in `users` × `items`, from their encoded `vectors`."""
        user_rows = np.full(self.targets.column_count, -1, dtype=np.int32)
        user_rows[users] = np.arange(len(users))
        (targets,) = sparse.select_rows(self.targets, items)
        targets = sparse.select_entries(targets, user_rows[targets.indices] >= 0)
        rows = user_rows[targets.indices], targets.row_indices
        columns = items[targets.row_indices], targets.indices
        pair_features, terms = [], []
        for index in 0, 1:
            row_vectors = gather_rows(vectors[index], rows[index])
            column_vectors = gather_rows(decoders[index], columns[index])
            pair_features.append((row_vectors * column_vectors).sum(dim=1))
            readout = self.build_readout(index, decoders[index])
            terms.append(gather_rows(readout(vectors[index]), rows[index]))
        offsets = [gather_rows(vectors[index][:, OFFSET_COLUMN], rows[index]) for index in (0, 1)]
        pair_features.append(offsets[0] + offsets[1] - self.center)
        return self.fusion.compute_loss(
            terms[0] + terms[1], torch.stack(pair_features, dim=1), targets.values
        )

    @torch.no_grad()
    def fit_mix(self, branches: Sequence[FactorPredictor]) -> None:
        """Set the linear path by ridge regression, with a prior at the mean of the branches."""
        targets = self.targets
        features = self.export_predictor(branches).compute_pair_features(
            targets.indices, targets.row_indices
        )
        features = apply_activation(self.config.activation, features) - self.center
        design = np.column_stack([features, np.ones(len(features))])
        solution = np.linalg.solve(
            design.T @ design + _MIX_PRIOR_WEIGHT * np.eye(4),
            (targets.values - self.center) @ design
            + _MIX_PRIOR_WEIGHT * np.array([*_INITIAL_MIX, 0]),
        )
        self.mix[:], self.bias[:] = convert_like(solution[:3], self.mix), solution[3]
        self.output[:] = 0

    @torch.no_grad()
    def export_predictor(self, branches: Sequence[FactorPredictor]) -> DCCRPredictor:
        """Return the fusion as arrays, over the exported `branches`."""
        user_branch, item_branch = branches
        user_readout, item_readout = (
            convert_to_arrays(self.build_readout(index, convert_like(decoder, self.mix)), None)
            for index, decoder in enumerate((user_branch.item_vectors, item_branch.user_vectors))
        )
        return DCCRPredictor.from_branches(
            (user_branch, item_branch),
            (user_readout.with_orientation("user"), item_readout.with_orientation("item")),
            convert_to_arrays(self.fusion, None),
        )


def _build_factors(
    trainer: BranchTrainer, row_indices: Array, codes: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the row and column vectors of `export_factors`, for one batch and with gradients."""
    network, data = trainer.network, trainer.train_inputs
    offsets = convert_like(data.row_offsets[row_indices], codes)
    baseline_biases = convert_like(data.baseline.column_bias.weight, codes)
    biases = baseline_biases + trainer.shrinkage * network.output_bias
    columns = [trainer.shrinkage * network.decoder.weight, torch.ones_like(biases), biases]
    rows = [codes, offsets, torch.ones_like(offsets)]
    return torch.column_stack(rows), torch.column_stack(columns)
