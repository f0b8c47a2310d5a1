"""What `evaluate` returns."""

import os
from typing import Any

import polars as pl

from reflectrec.data.frame_format import FrameFormat
from reflectrec.serialization.permissions import Restrictions


class Evaluation(dict[str, Any]):
    """The JSON values of an evaluation, such as `result["models"]["cranet"]["rmse"]`."""

    def __init__(
        self,
        summary: dict[str, Any],
        samples: dict[str, list[dict[str, Any]]],
        frame_format: FrameFormat,
        restrictions: Restrictions,
    ) -> None:
        super().__init__(summary)
        self.samples = samples  # a few users' lists by each model, for the report only
        self._frame_format, self._restrictions = frame_format, restrictions

    def __repr__(self) -> str:
        with pl.Config(tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True):
            return f"Evaluation: {self['protocol']['description']}\n{self._build_frame()}"

    def table(self) -> Any:
        """Return a row for each model and a column for each metric, in the input's frame format."""
        return self._frame_format.convert_result(self._build_frame())

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page."""
        from reflectrec.evaluation.reporting.report import write_report

        write_report(self, self.samples, path, self._restrictions)

    def _build_frame(self) -> pl.DataFrame:
        return pl.DataFrame([{"model": label} | scores for label, scores in self["models"].items()])
