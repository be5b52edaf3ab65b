"""The records of earlier format versions, as the present one would have written them."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from ssdl_ppl.io.storage import Record

_ESTIMATORS = ("regressor", "classifier", "gibbs_classifier")


def upgraded(kind: str, record: "Record", version: int) -> "Record":
    for step in (_from_format_1, _from_format_2)[version - 1 :]:
        record = step(kind, record)
    return record


def _from_format_1(kind: str, record: "Record") -> "Record":
    """Its inputs were all numbers."""
    if kind not in _ESTIMATORS:
        return record
    centre = record["x_scaling"]["centre"].tolist()
    names = record["feature_names"] or [f"x{j}" for j in range(len(centre))]
    columns = [{"name": name, "fill": fill} for name, fill in zip(names, centre, strict=True)]
    return {"encoding": {"columns": columns, "notes": []}, "provenance": {"dict": {}}} | record


def _from_format_2(kind: str, record: "Record") -> "Record":
    """It had no gates, level effects, clipping of far values or points for `to_sparse`."""
    if "setting" in record:
        no_history = {"history": np.empty((0, 5)), "training": {}, "sample_stats": {}}
        return no_history | record | {"variational": record if kind == "refined" else None}
    if kind not in (*_ESTIMATORS, "sparse_model"):
        return record
    record = record | {"ranges": None}
    if "posteriors" not in record:
        return record
    absent = {
        "feature_importances": np.full(len(record["feature_inclusion"]), np.nan),
        "correlated": np.zeros((0, 2), int),
        "anchors": None,
        "output_range": None,
    }
    members = {
        "posteriors": [[own, _from_format_2(own, member)] for own, member in record["posteriors"]],
        "mixture": [draws | {"levels": None} for draws in record["mixture"]],
    }
    return absent | record | members
