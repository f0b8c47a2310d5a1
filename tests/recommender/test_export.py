import json

import numpy as np
import onnx
import polars as pl
import pytest

import reflectrec as rr
from reflectrec.models.registry import BUILTIN_MODELS, get_model_class

NEW_ITEM_ROWS = pl.DataFrame({"user": ["u0", "u2", "u4"], "item": "new", "rating": 5})


def list_models_with_head(head):
    return [name for name in BUILTIN_MODELS if head in get_model_class(name).heads]


def create_onnx_session(model, path, head):
    model.export(path, "onnx", head=head)
    onnx.checker.check_model(path, full_check=True)
    onnxruntime = pytest.importorskip("onnxruntime")
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def compute_score_matrix(model, users, items):
    recommendations = model.recommend(users, k=len(items), include_seen=True)
    return recommendations.pivot("item", index="user", values="score")[items].to_numpy()


def assert_onnx_predictions_match(model, pairs, path):
    inputs = {name: pairs[name].to_numpy() for name in ("user", "item")}
    predictions, is_known = create_onnx_session(model, path, None).run(None, inputs)
    expected = model.predict(pairs)
    np.testing.assert_allclose(predictions, expected["prediction"], atol=1e-4)
    assert is_known.tolist() == (expected["source"] == "model").to_list()


@pytest.mark.parametrize("name", list_models_with_head("rating"))
def test_onnx_predictions_match_predict(get_trained_model, two_cluster_ratings, tmp_path, name):
    unknown_pairs = pl.DataFrame(
        {"user": ["nobody", "u1", "nobody"], "item": ["i1", "none", "none"]}
    )
    pairs = pl.concat([two_cluster_ratings.drop("rating")[::7], unknown_pairs])
    assert_onnx_predictions_match(get_trained_model(name), pairs, tmp_path / "model.onnx")


@pytest.mark.parametrize("activation", ["sigmoid", "relu"])
@pytest.mark.parametrize("name", ["dae", "dccr"])
def test_onnx_supports_other_activations_and_scales(
    two_cluster_ratings, tmp_path, name, activation
):
    extra_settings = {"fusion_layers": 2} if name == "dccr" else {}
    config = get_model_class(name)(hidden=8, epochs=2, activation=activation, **extra_settings)
    model = rr.train(two_cluster_ratings.with_columns(pl.col("rating") * 5 - 15), config, threads=1)
    assert_onnx_predictions_match(model, two_cluster_ratings[::7], tmp_path / "model.onnx")


@pytest.mark.parametrize("name", list_models_with_head("ranking"))
def test_onnx_scores_match_recommend(get_trained_model, tmp_path, name):
    model, users = get_trained_model(name).update(NEW_ITEM_ROWS), ["u0", "nobody", "u77"]
    session = create_onnx_session(model, tmp_path / "model.onnx", "ranking")
    items = json.loads(session.get_modelmeta().custom_metadata_map["items"])
    scores, is_known = session.run(None, {"user": np.array(users)})
    np.testing.assert_allclose(scores, compute_score_matrix(model, users, items), atol=1e-4)
    assert is_known.tolist() == [True, False, True]


def read_vector_products(path):
    table = pl.read_parquet(path)
    users, items = (table.filter(kind=kind) for kind in ("user", "item"))
    return users["id"], items["id"], users["vector"].to_numpy() @ items["vector"].to_numpy().T


def test_vector_products_match_scores(get_trained_model, tmp_path):
    model = get_trained_model("cranet").update(NEW_ITEM_ROWS)
    assert model.export(tmp_path / "vectors.parquet", "vectors")["exact"]
    users, items, scores = read_vector_products(tmp_path / "vectors.parquet")
    np.testing.assert_allclose(
        scores, compute_score_matrix(model, users, items.to_list()), atol=1e-4
    )


def test_rating_vectors_use_input_units(two_cluster_ratings, tmp_path):
    model = rr.train(two_cluster_ratings.with_columns(pl.col("rating") * 5 - 15), "bias")
    model.export(tmp_path / "vectors.parquet", "vectors")
    users, items, ratings = read_vector_products(tmp_path / "vectors.parquet")
    expected = model.predict([(users[3], item) for item in items])["prediction"]
    np.testing.assert_allclose(ratings[3], expected, atol=1e-4)


def test_model_without_exact_vectors_requires_approximate(get_trained_model, tmp_path):
    model, path = get_trained_model("dccr"), tmp_path / "vectors.parquet"
    with pytest.raises(rr.SettingsError, match=r"no exact vector form.*`approximate=128`"):
        model.export(path, "vectors")
    assert not path.exists()
    low_rank, full_rank = (model.export(path, "vectors", approximate=width) for width in (1, 40))
    assert not full_rank["exact"] and low_rank["overlap@10"] < 0.9 < full_rank["overlap@10"]
    users, items, scores = read_vector_products(path)
    np.testing.assert_allclose(
        scores, compute_score_matrix(model, users, items.to_list()), atol=1e-3
    )


def test_temporal_bias_survives_update_forget_save_and_onnx(two_cluster_ratings, tmp_path):
    rng = np.random.default_rng(0)
    days = rng.integers(2, size=len(two_cluster_ratings))
    user_indices = two_cluster_ratings["user"].str.slice(1).cast(int)
    daily_biases = rng.normal(size=(120, 2))[user_indices, days]
    seconds = 1_700_000_000 + days * 10**7 + rng.integers(30, size=len(two_cluster_ratings))
    ratings = two_cluster_ratings.with_columns(pl.col("rating") + daily_biases, time=seconds)
    model = rr.train(ratings, "bayes-mf").update(NEW_ITEM_ROWS).forget("u5")
    model.save(tmp_path / "model.rrec")
    model = rr.load(tmp_path / "model.rrec")
    error_with_time, error_without_time = (
        (model.predict(pairs)["prediction"] - ratings["rating"]).abs().mean()
        for pairs in (ratings, ratings.drop("time"))
    )
    assert error_with_time < 0.9 * error_without_time
    assert_onnx_predictions_match(model, two_cluster_ratings[::7], tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("file_name", "options", "message"),
    [
        ("model.pmml", {"format": "pmml"}, "`format` must be onnx or vectors, not 'pmml'"),
        ("model.onnx", {"format": "onnx", "approximate": 8}, "requires `format='vectors'`"),
        ("vectors.parquet", {"format": "vectors", "approximate": 0}, "`approximate` must be"),
        ("vectors.csv", {"format": "vectors"}, "written as Parquet"),
    ],
)
def test_invalid_export_option_is_rejected(
    get_trained_model, tmp_path, file_name, options, message
):
    with pytest.raises(rr.ReflectrecError, match=message):
        get_trained_model("bias").export(tmp_path / file_name, **options)
    assert not list(tmp_path.iterdir())
