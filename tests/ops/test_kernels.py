"""Each kernel against the equivalent dense NumPy computation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from reflectrec.execution.threads import use_threads
from reflectrec.ops import dense, sparse
from reflectrec.ops.csr import CSRMatrix
from reflectrec.ops.ridge import sample_posterior, solve_ridge
from reflectrec.ops.spectral import compute_truncated_svd


@pytest.fixture(params=[(3, 1), (90, 1), (90, 3)], ids=["few rows", "one thread", "three threads"])
def operands(request):
    """A dense matrix with an empty row, its CSR form, and a table with a row per column."""
    row_count, thread_count = request.param
    rng = np.random.default_rng(row_count)
    matrix = (rng.random((row_count, 700)) * (rng.random((row_count, 700)) < 0.1)).astype("f")
    matrix[0], matrix[1] = 0.5, 0
    with use_threads(thread_count):
        yield matrix, CSRMatrix.from_scipy(csr_array(matrix)), rng.standard_normal((700, 7), "f")


def convert_to_dense(rows):
    return rows.to_scipy().toarray()


def test_sparse_products_match_dense_products(operands):
    matrix, rows, table = operands
    codes = sparse.multiply_dense(rows, table)
    assert_allclose(codes, matrix @ table, atol=1e-4)
    sampled_products = sparse.compute_sampled_products(codes, table, rows)
    assert_allclose(sampled_products, (codes @ table.T)[matrix != 0], atol=1e-4)
    gram = sparse.multiply_sparse(rows, sparse.transpose(rows))
    assert_allclose(gram, matrix @ matrix.T, atol=1e-4)
    right, left = table[:, 0].copy(), codes[:, 0].copy()
    assert_allclose(sparse.multiply_vector(rows, right), matrix @ right, atol=1e-4)
    assert_allclose(sparse.multiply_vector(rows, left, transposed=True), left @ matrix, atol=1e-3)


def test_row_and_entry_selection_match_numpy(operands):
    matrix, rows, _ = operands
    (selected_rows,) = sparse.select_rows(rows, np.array([2, 1, 0]))
    assert_array_equal(convert_to_dense(selected_rows), matrix[[2, 1, 0]])
    selected_entries = sparse.select_entries(rows, rows.values > 0.6)
    assert_array_equal(convert_to_dense(selected_entries), matrix * (matrix > 0.6))


def test_nearest_columns_are_largest_gram_entries(operands):
    matrix, rows, _ = operands
    gram = matrix.T @ matrix
    np.fill_diagonal(gram, 0)
    actual = convert_to_dense(sparse.find_nearest_columns(rows, 5))
    assert_allclose(np.sort(actual)[:, -5:], np.sort(gram)[:, -5:], atol=1e-5)
    assert_allclose(actual[actual != 0], gram[actual != 0], atol=1e-5)


def test_ridge_matches_normal_equations(operands):
    matrix, rows, table = operands
    for row, actual in zip(matrix, solve_ridge(rows, table), strict=True):
        features = table[row != 0]
        expected = np.linalg.solve(features.T @ features + np.eye(7), row[row != 0] @ features)
        assert_allclose(actual, expected, atol=1e-4)


def test_posterior_samples_have_expected_mean_and_covariance(operands):
    matrix, rows, table = operands
    rng, is_observed = np.random.default_rng(0), matrix[2] != 0
    prior, offsets, precisions = (rng.random(size, "f") for size in (7, 700, 700))
    # With the identity as the samples, the result is a square root of the covariance.
    means, samples = np.tile(prior, (7, 1)), np.eye(7, dtype=np.float32)
    repeated_row = rows.select_rows(np.full(7, 2))
    sample_posterior(repeated_row, table, offsets, means, samples, (np.full(7, 2), precisions))
    weighted = table[is_observed].T * 2 * precisions[is_observed]
    covariance = np.linalg.inv(weighted @ table[is_observed] + np.eye(7))
    expected = covariance @ (weighted @ (matrix[2] - offsets)[is_observed] + prior)
    assert_allclose(means[0], expected, atol=1e-5)
    assert_allclose(samples.T @ samples, covariance, atol=1e-6)


def test_truncated_svd_reconstructs_low_rank_matrix(operands):
    matrix = operands[0][:, :3] @ operands[2].T[:3]
    rows = CSRMatrix.from_scipy(csr_array(matrix))
    left, values, right = compute_truncated_svd(rows, 5, np.random.default_rng(0))
    assert_allclose(left * values @ right.T, matrix, atol=1e-3)


@pytest.mark.parametrize("shape", [(900, 200), (200, 900)])
def test_parallel_dense_products_match_numpy(shape):
    rng = np.random.default_rng(0)
    left, right = rng.random((shape[0], 200), "f"), rng.random((200, shape[1]), "f")
    with use_threads(3):
        assert_allclose(dense.matmul(left, right), left @ right, rtol=1e-5)
        assert_allclose(dense.compute_gram(left), left.T @ left, rtol=1e-5)
