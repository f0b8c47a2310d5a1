"""The papers' experiments, each declared as a `Study` that `run_study` executes."""

from reflectrec.errors import SettingsError
from reflectrec.evaluation.studies import cranet, dccr
from reflectrec.evaluation.studies.declaration import Study

STUDIES = {study.name: study for study in (*cranet.STUDIES, *dccr.STUDIES)}


def get_study(name: str) -> Study:
    if name not in STUDIES:
        raise SettingsError(f"There is no study {name!r}. Choose from: {', '.join(STUDIES)}.")
    return STUDIES[name]
