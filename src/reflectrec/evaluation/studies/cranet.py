"""The experiments of the CRANet paper, section 4."""

from reflectrec.data.rows import Entity
from reflectrec.evaluation.studies.declaration import Study, Variant, build_choices, build_sweep
from reflectrec.evaluation.studies.hidden_codes import probe_hidden_codes

_ITEM_BASED = {"orientation": "item"}
_ENTITIES: tuple[Entity, ...] = "item", "user"
_REFLECTIONS = {"T with its penalty": "implicit", "tied Vᵀ": "tied"}
_CRANET_AND_AUTOREC = {"CRANet": "implicit", "AutoRec": "none"}
_DECAYS = {"φ1 inverse": "inverse", "φ2 log": "log", "φ3 sqrt": "sqrt", "φ4 constant": "constant"}

STUDIES = (
    Study(
        "comparison",
        "CRANet, Tables 3 and 4, Fig. 2",
        "How does CRANet compare with other models?",
        [
            *(
                Variant(name, name, head="rating")
                for name in ("cranet", "autorec", "dae", "bayes-mf", "bias")
            ),
            *(
                Variant(name, name, head="ranking")
                for name in ("cranet", "autorec", "ease", "popular")
            ),
        ],
        plot_columns=(
            *(f"{name}@{k}" for name in ("precision", "ndcg") for k in (3, 5, 10)),
            "rmse",
        ),
        cutoffs=(3, 5, 10),
    ),
    Study(
        "reflection",
        "CRANet, Fig. 3",
        "Which form of reflection is best, and at what size?",
        build_choices(
            "cranet", "reflection", _REFLECTIONS | {"T alone": "free", "separate U": "untied"}
        ),
        _ITEM_BASED,
        plot_columns=("score", "parameters"),
    ),
    Study(
        "ablation",
        "CRANet, Table 5",
        "Is reflection better than none, and than imputation from neighbours?",
        build_choices(
            "cranet",
            "reflection",
            {"CRANet": "implicit", "CRANet-R": "none", "CRANet-N": "neighbors"},
        ),
        _ITEM_BASED,
    ),
    Study(
        "decay",
        "CRANet, Fig. 4 and Table 6",
        "Which decay function is best, with tied weights?",
        [
            variant
            for label, decay in _DECAYS.items()
            for variant in build_sweep(
                label, "cranet", "alpha", (0.02, 0.2, 2, 20, 200), decay=decay, reflection="tied"
            )
        ],
        _ITEM_BASED,
        sweep_column="alpha",
        reference_x=20,
    ),
    Study(
        "sparsity",
        "CRANet, Fig. 6",
        "Does reflection help where data is sparse? Each fifth is trained on its own.",
        [
            Variant(
                label,
                "cranet",
                {"reflection": reflection, "orientation": entity},
                x=index + 1,
                panel=f"{entity}-based",
                quintile=(entity, index),
            )
            for entity in _ENTITIES
            for label, reflection in _CRANET_AND_AUTOREC.items()
            for index in range(5)
        ],
        sweep_column="fifth",
    ),
    Study(
        "orientation",
        "CRANet, Table 7",
        "Is it better to encode items or users?",
        [
            Variant(
                f"{entity}-based, {label}",
                "cranet",
                {"orientation": entity, "reflection": reflection},
            )
            for entity in _ENTITIES
            for label, reflection in _REFLECTIONS.items()
        ],
    ),
    Study(
        "cost",
        "CRANet, Table 8",
        "What does reflection cost in time and parameters?",
        build_choices(
            "cranet",
            "reflection",
            _CRANET_AND_AUTOREC | {"tied Vᵀ": "tied", "separate U": "untied"},
        ),
        _ITEM_BASED,
        plot_columns=("seconds_per_epoch", "parameters"),
        is_timed=True,
    ),
    Study(
        "hidden",
        "CRANet, Fig. 5",
        "How many hidden units are best?",
        [
            variant
            for label, reflection in _REFLECTIONS.items()
            for variant in build_sweep(
                label, "cranet", "hidden", (25, 50, 100, 250, 500, 750, 1000), reflection=reflection
            )
        ],
        _ITEM_BASED,
        sweep_column="hidden",
        reference_x=500,
    ),
    Study(
        "latent",
        "CRANet, Fig. 7",
        "Does reflection give rarely rated items more decided hidden codes?",
        [
            Variant(
                label, "cranet", {"reflection": reflection, "orientation": "item"}, head="rating"
            )
            for label, reflection in _CRANET_AND_AUTOREC.items()
        ],
        probe=probe_hidden_codes,
    ),
)
