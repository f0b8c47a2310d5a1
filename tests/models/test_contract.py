"""Every built-in model runs `ModelContract`."""

from reflectrec.models.registry import BUILTIN_MODELS, get_model_class
from reflectrec.testing import ModelContract

BASELINE_NAMES = "bias", "popular"

for name in BUILTIN_MODELS:
    model = get_model_class(name)()
    class_name = f"Test{type(model).__name__}"
    attributes = {"model": model, "beats_baseline": name not in BASELINE_NAMES}
    globals()[class_name] = type(class_name, (ModelContract,), attributes)
