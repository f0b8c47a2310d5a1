"""Every setting changes the result. A new setting fails here until `SETTING_VALUES` has it."""

import functools

import numpy as np
import pytest

from reflectrec import (
    ALS,
    DAE,
    DCCR,
    EASE,
    SLIM,
    Auto,
    BayesMF,
    Bias,
    CRANet,
    GraphFilter,
    SettingsError,
)
from reflectrec.data.histories import Histories
from reflectrec.models.autoencoder.defaults import list_candidate_configs
from reflectrec.models.cranet.defaults import resolve_defaults, resolve_ranking_defaults
from reflectrec.models.query_batch import QueryBatch
from reflectrec.models.registry import BUILTIN_MODELS, get_model_class

FAST_SETTINGS = {"epochs": 3, "inputs": "raw"}
AUTOENCODER_VALUES = {
    "hidden": [9],
    "epochs": [2],
    "batch_size": [40],
    "learning_rate": [0.02],
    "schedule": ["exponential"],
    "beta2": [0.9],
    "dropout": [0.1],
    "baseline": ["mean", "none"],
    "inputs": ["centered"],
    "visible_weight": [0.3],
    "length_power": [1.0],
}
# A model, the head to compare, and the values to test for each setting.
SETTING_VALUES = [
    (
        CRANet(orientation="item", **FAST_SETTINGS),
        "rating",
        AUTOENCODER_VALUES
        | {
            "recipe": ["paper"],
            "orientation": ["user"],
            "reflection": ["free", "tied", "untied", "none", "neighbors"],
            "decay": ["log", "sqrt", "constant"],
            "alpha": [3],
            "residual": [True],
            "encoder_l2": [0.001],
            "decoder_l2": [0.001],
            "reflection_penalty": [0.5],
            "penalty_target": ["scaled"],
            "penalty_every": [1],
        },
    ),
    (
        CRANet(orientation="item", reflection="untied", **FAST_SETTINGS),
        "rating",
        {"untied_l2": [0.001]},
    ),
    (
        CRANet(epochs=3),
        "ranking",
        {
            "loss": ["sigmoid"],
            "start": ["spectral"],
            "sampled_outputs": [20],
            "reflection": ["free", "tied", "untied", "none", "neighbors"],
        },
    ),
    (
        DAE(orientation="item", **FAST_SETTINGS),
        "rating",
        {
            "orientation": ["user"],
            "noise": ["salt-pepper", "gaussian", "none"],
            "corrupted_weight": [2],
            "clean_weight": [0.1],
            "activation": ["sigmoid", "tanh", "relu"],
            "regularization": ["l1", "dropout", "none"],
            "weight_decay": [1],
            "encoder_share": [0.1],
            "layers": [5, 7],
            "batch_norm": [True],
        },
    ),
    (DAE(orientation="item", noise="gaussian", **FAST_SETTINGS), "rating", {"sigma": [0.5]}),
    (
        DAE(orientation="item", layers=5, **FAST_SETTINGS),
        "rating",
        {"greedy": [True], "inner_share": [1]},
    ),
    (
        DCCR(fusion_epochs=2, **FAST_SETTINGS),
        "rating",
        {
            "pretrain": [False],
            "fusion_layers": [0, 2],
            "fusion_width": [8],
            "fuse": ["clipped"],
            "fusion_decay": [100],
            "fusion_rate": [0.002],
            "fusion_epochs": [1],
            "activation": ["sigmoid"],
            "layers": [5],
        },
    ),
    (
        BayesMF(sweeps=6, burn_in=3),
        "rating",
        {
            "rank": [3],
            "sweeps": [9],
            "burn_in": [1],
            "taste_features": [0],
            "own_noise": [False],
            "stored_rank": [2],
        },
    ),
    (Bias(), "rating", {"user_damping": [40], "item_damping": [40]}),
    (EASE(), "ranking", {"l2": [3], "heavy_user_power": [0.9], "unliked_weight": [1]}),
    (SLIM(), "ranking", {"l2": [3], "heavy_user_power": [0.9], "neighbors": [5], "sweeps": [1]}),
    (
        GraphFilter(rank=8, projection_weight=1),
        "ranking",
        {
            "neighbors": [5],
            "user_power": [0.5],
            "popularity_power": [0.07],
            "rank": [0, 4],
            "projection_weight": [7],
        },
    ),
    (ALS(), "ranking", {"rank": [3], "confidence": [9], "l2": [40], "sweeps": [1]}),
    (Auto(rating_members="bayes-mf"), "rating", {"rating_members": ["cranet"]}),
    (Auto(ranking_members="ease"), "ranking", {"ranking_members": ["als"]}),
]
# These need timestamps or views; see test_solvers.py and test_event_meanings.py.
SETTINGS_TESTED_ELSEWHERE = {"use_time", "use_funnel"}


@pytest.fixture(scope="module")
def compute_scores(training_data, context):
    """A cached function from a model and a head to its users × items scores."""
    events = training_data.events

    @functools.cache
    def fit_and_score(model, head):
        scorer = model.fit_head(head, training_data, context).final_scorer
        if head == "rating":
            return scorer.score_items(np.arange(events.n_users), events.n_items)
        return scorer.score_items(QueryBatch.from_histories(Histories.from_events(events)))

    return fit_and_score


@pytest.mark.parametrize(
    ("model", "head", "key", "values"),
    [
        pytest.param(model, head, key, values, id=f"{model.name} {head} {key}")
        for model, head, values_by_key in SETTING_VALUES
        for key, values in values_by_key.items()
    ],
)
def test_each_value_changes_scores(compute_scores, model, head, key, values):
    models = [model, *(model.replace(**{key: value}) for value in values)]
    results = [compute_scores(each, head) for each in models]
    assert np.isfinite(results).all()
    assert len({result.tobytes() for result in results}) == len(results)


def test_every_setting_is_tested():
    tested_keys = {key for _, _, values_by_key in SETTING_VALUES for key in values_by_key}
    all_keys = {key for name in BUILTIN_MODELS for key in get_model_class(name).model_fields}
    assert all_keys == tested_keys | SETTINGS_TESTED_ELSEWHERE


def test_paper_preset_has_published_values_for_each_head(training_data):
    preset, statistics = CRANet.preset("paper"), training_data.full.statistics
    ((rating, orientation),) = list_candidate_configs(
        preset, statistics, preset.orientation, resolve_defaults
    )
    ranking = resolve_ranking_defaults(preset, statistics)
    assert (orientation, rating.alpha, rating.dropout, rating.encoder_l2) == ("item", 20, 0, 0.05)
    assert (ranking.alpha, ranking.dropout, ranking.loss) == (0.2, 0.5, "sigmoid")


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [({"hiden": 5}, "Did you mean 'hidden'"), ({"hidden": 0}, "hidden=0"), ({"decay": "x"}, "log")],
)
def test_invalid_setting_error_names_cause(settings, pattern):
    with pytest.raises(SettingsError, match=pattern):
        CRANet(**settings)


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("auto", "member of itself"), ("bias", "always includes it"), ("ease", "no rating head")],
)
def test_invalid_member_error_names_cause(name, pattern):
    with pytest.raises(SettingsError, match=pattern):
        Auto(rating_members=name)
