import pytest

from reflectrec.models import registry
from reflectrec.serialization.base import Serializable

# The example's tests need it to be installed. test_example.py runs them.
collect_ignore = ["example"]


@pytest.fixture(autouse=True)
def isolate_registries(monkeypatch):
    """Undo each test's models, entry points and scorer kinds."""
    monkeypatch.setattr(registry, "_registered_models", {})
    registry._find_entry_points.cache_clear()
    previous_kinds = set(Serializable.kinds)
    yield
    registry._find_entry_points.cache_clear()
    for kind in Serializable.kinds.keys() - previous_kinds:
        if not Serializable.kinds[kind].__module__.startswith("reflectrec."):
            del Serializable.kinds[kind]
