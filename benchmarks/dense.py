"""The dense baseline: CRANet as its authors trained it, in plain PyTorch with dense batches.

It shares no code with the package. It is the baseline for training speed, and its equations are
the reference implementation that the tests compare the sparse one with.

The parameters have the paper's symbols. For input vectors of length N, `v` is the encoder
(hidden × N), `w` the decoder (N × hidden), `t` and `u` the reflection weights (hidden × hidden and
N × hidden), `c` the hidden bias and `b` the output bias.
"""

import time

import numpy as np
import torch

BATCH_SIZE = 32
DECAY_NUMERATORS = {
    "inverse": torch.ones_like,
    "log": torch.log1p,
    "sqrt": torch.sqrt,
    "constant": torch.clone,
}


def compute_decay(ratings, alpha, kind="inverse"):
    """Return section 4.5's phi for each row of `ratings`, and 0 for an empty row."""
    rating_counts = (ratings != 0).sum(1, keepdim=True).to(ratings.dtype)
    return alpha * DECAY_NUMERATORS[kind](rating_counts) / rating_counts.clamp(min=1)


def compute_implicit_output(ratings, phi, v, t, c, w, b):
    """Eq. 4, with one input vector per row of `ratings`."""
    projected = ratings @ v.T
    return torch.sigmoid(projected + phi * (projected @ t.T) + c) @ w.T + b


def impute_ratings(ratings, phi, v, u):
    """Eq. 1 and 2, with the reflection weight `u`. The paper ties it to the transpose of `v`."""
    return ratings + (ratings == 0) * phi * (ratings @ v.T @ u.T)


def compute_autoencoder_output(ratings, v, c, w, b):
    """Eq. 3."""
    return torch.sigmoid(ratings @ v.T + c) @ w.T + b


def compute_loss(output, ratings, v, w, t=None, *, l1=0.05, l2=0.05, l3=0.001, target_scale=20.0):
    """Eq. 6, with the squared error averaged over the batch as in the authors' program."""
    total = ((ratings != 0) * (output - ratings)).square().sum() / len(ratings)
    total = total + l1 * v.square().sum() + l2 * w.square().sum()
    if t is not None:
        total = total + l3 * (t - target_scale * v @ v.T).square().sum()
    return total


def extract_columns(table):
    """Return the users, items and ratings of `table` as NumPy arrays."""
    return [table[name].to_numpy() for name in ("user", "item", "rating")]


def train_epochs(train, test, *, epochs=120, hidden=500, alpha=20.0, seed=0, device="cpu"):
    """Yield (cumulative training seconds, test RMSE) after each epoch. Scoring is not timed.

    `train` and `test` are tables with integer IDs and ratings from 1 to 5.
    """
    torch.manual_seed(seed)
    users, items, train_ratings, test_users, test_items, test_ratings = (
        torch.as_tensor(np.array(column), device=device)
        for column in (*extract_columns(train), *extract_columns(test))
    )
    user_count = int(max(users.max(), test_users.max())) + 1
    item_count = int(max(items.max(), test_items.max())) + 1
    matrix = torch.zeros(item_count, user_count, device=device)
    matrix[items, users] = train_ratings.float()

    shapes = (hidden, user_count), (hidden, hidden), (user_count, hidden)
    v, t, w = (torch.nn.init.xavier_uniform_(torch.empty(shape)) for shape in shapes)
    c, b = torch.zeros(hidden), torch.zeros(user_count)
    weights = [weight.to(device).requires_grad_() for weight in (v, t, c, w, b)]
    v, t, c, w, b = weights
    optimizer = torch.optim.Adam(weights, lr=1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.96)

    seconds = 0.0
    for _ in range(epochs):
        start = time.perf_counter()
        for batch in torch.randperm(item_count).to(device).split(BATCH_SIZE):
            ratings = matrix[batch]
            output = compute_implicit_output(ratings, compute_decay(ratings, alpha), *weights)
            optimizer.zero_grad()
            compute_loss(output, ratings, v, w, t, target_scale=alpha).backward()
            optimizer.step()
        schedule.step()
        b[0].item()  # synchronizes with the GPU
        seconds += time.perf_counter() - start
        with torch.no_grad():
            output = compute_implicit_output(matrix, compute_decay(matrix, alpha), *weights)
            errors = output[test_items, test_users].clamp(1, 5) - test_ratings
        yield seconds, errors.square().mean().sqrt().item()
