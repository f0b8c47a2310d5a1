"""The experiments of the DCCR paper, section IV."""

from reflectrec.evaluation.studies.declaration import Study, Variant, build_choices, build_sweep

_BRANCHES = {"I-DAE": "item", "U-DAE": "user"}
_NOISES = {"Gaussian": "gaussian", "mask": "mask", "salt and pepper": "salt-pepper", "none": "none"}
_PENALTIES = {"L2": "l2", "L1": "l1", "dropout": "dropout", "none": "none"}
_ACTIVATIONS = {"R-ReLU": "r-relu", "sigmoid": "sigmoid", "tanh": "tanh", "ReLU": "relu"}
_STABILIZATIONS = {
    "": {"batch_norm": False, "greedy": False},
    ", batch norm": {"batch_norm": True, "greedy": False},
    ", layer-wise": {"batch_norm": False, "greedy": True},
}

STUDIES = (
    Study(
        "fusion",
        "DCCR, Table 1",
        "Is DCCR better than its own branches and than AutoRec?",
        [
            Variant("DCCR", "dccr"),
            *build_choices("dae", "orientation", _BRANCHES),
            *build_choices("autorec", "orientation", {"I-AutoRec": "item", "U-AutoRec": "user"}),
        ],
        plot_columns=("rmse", "mae"),
    ),
    Study(
        "noise",
        "DCCR, Fig. 4 and 5",
        "Which noise suits each branch?",
        [
            variant
            for branch, entity in _BRANCHES.items()
            for variant in build_choices("dae", "noise", _NOISES, branch, orientation=entity)
        ],
        plot_columns=("rmse", "mae"),
        has_curves=True,
    ),
    Study(
        "regularization",
        "DCCR, Fig. 6",
        "Which regularisation is best?",
        build_choices("dccr", "regularization", _PENALTIES),
        has_curves=True,
    ),
    Study(
        "pretraining",
        "DCCR, Table 1",
        "Does pretraining the branches help?",
        build_choices("dccr", "pretrain", {"pretrained": True, "not pretrained": False}),
        plot_columns=("rmse", "mae"),
    ),
    Study(
        "activation",
        "DCCR, Fig. 7",
        "Which output activation is best?",
        build_choices("dccr", "activation", _ACTIVATIONS),
        has_curves=True,
    ),
    Study(
        "width",
        "DCCR, Fig. 8",
        "How many hidden units suit each branch?",
        [
            variant
            for branch, entity in _BRANCHES.items()
            for variant in build_sweep(
                branch, "dae", "hidden", (100, 250, 500, 750, 1000), branch, orientation=entity
            )
        ],
        sweep_column="hidden",
        reference_x=500,
    ),
    Study(
        "weight-decay",
        "DCCR, Fig. 9",
        "How strong should the L2 penalty be?",
        build_sweep(
            "DCCR", "dccr", "weight_decay", (0.01, 0.1, 1, 10, 100, 1000), regularization="l2"
        ),
        sweep_column="weight_decay",
        reference_x=10,
    ),
    Study(
        "depth",
        "DCCR, Fig. 10 and 11",
        "Do deeper autoencoders help, once their gradients are looked after?",
        [
            Variant(f"{layer_count} layers{suffix}", "dae", {"layers": layer_count} | settings)
            for layer_count in (3, 5, 7)
            for suffix, settings in _STABILIZATIONS.items()
            if layer_count > 3 or not suffix
        ],
        {"orientation": "item"},
        has_curves=True,
    ),
)
