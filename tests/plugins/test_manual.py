"""The Python examples of docs/plugins.md, run in order as one module."""

import re
import runpy
from pathlib import Path

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "plugins.md"


def test_manual_examples_run(two_cluster_ratings, tmp_path, monkeypatch):
    blocks = re.findall(r"```python\n(.*?)```", MANUAL_PATH.read_text("utf-8"), re.DOTALL)
    (tmp_path / "manual.py").write_text("\n".join(blocks), encoding="utf-8")
    two_cluster_ratings.write_csv(tmp_path / "ratings.csv")
    monkeypatch.chdir(tmp_path)

    namespace = runpy.run_path("manual.py")

    report = namespace["network_model"].info()["heads"]["ranking"]
    assert report["score"] > report["baseline"]["score"]
    namespace["TestCooccurrence"]().test_ranker_beats_popular()
    namespace["TestItemMean"]().test_predictor_fold_in_does_not_depend_on_batch()
