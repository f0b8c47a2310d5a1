"""`load` and `lock`. Loading imports no model settings and no training code."""

import os
from contextlib import AbstractContextManager

from reflectrec.recommender.model_file import read_model
from reflectrec.recommender.provenance import Provenance
from reflectrec.recommender.recommender import Recommender
from reflectrec.serialization.atomic import lock_file, resolve_path
from reflectrec.serialization.permissions import find_restrictions


def load(path: str | os.PathLike[str]) -> Recommender:
    """Return the model that `Recommender.save` or `reflectrec train` wrote."""
    model_state, label = read_model(path)
    provenance = Provenance(find_restrictions(path), {resolve_path(path): label.checksum})
    return Recommender(model_state, label, provenance)


def lock(path: str | os.PathLike[str]) -> AbstractContextManager[None]:
    """Return a context manager inside which no other process or thread writes the model at `path`.

    Use it around `load`, a change and `save`, so that concurrent changes apply one after another.
    """
    return lock_file(path)
