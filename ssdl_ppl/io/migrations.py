"""The records of earlier format versions, as the present one would have written them."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from ssdl_ppl.io.storage import Record

_ESTIMATORS = ("regressor", "classifier", "gibbs_classifier")


def upgraded(kind: str, record: "Record", version: int) -> "Record":
    record = _from_format_1(kind, record) if version == 1 else record
    record = _with_later_parts(kind, record)
    return _from_format_3(record) if version <= 3 else record


def _from_format_1(kind: str, record: "Record") -> "Record":
    """Its inputs were all numbers."""
    if kind not in _ESTIMATORS:
        return record
    centre = record["x_scaling"]["centre"].tolist()
    names = record["feature_names"] or [f"x{j}" for j in range(len(centre))]
    columns = [{"name": name, "fill": fill} for name, fill in zip(names, centre, strict=True)]
    return {"encoding": {"columns": columns, "notes": []}, "provenance": {"dict": {}}} | record


def _with_later_parts(kind: str, record: "Record") -> "Record":
    """Format 3 only added entries, so a record that lacks one gets the value that means none."""
    if "setting" in record:
        absent: Record = {"history": np.empty((0, 5)), "training": {}, "sample_stats": {}}
        absent |= {"credit": 0.0, "start_elbos": np.empty(0)}
        start = record.get("variational") or (record if kind == "refined" else None)
        start = start and _with_later_parts("variational", start | {"variational": None})
        setting = {"x_hash": None} | record["setting"]
        return absent | record | {"setting": setting, "variational": start}
    if kind not in (*_ESTIMATORS, "sparse_model"):
        return record
    if "posteriors" not in record:
        return {"ranges": None} | record
    unknown = {
        "feature_importances": np.full(len(record["feature_inclusion"]), np.nan),
        "correlated": np.zeros((0, 2), int),
    }
    members = {
        "posteriors": [[own, _with_later_parts(own, x)] for own, x in record["posteriors"]],
        "mixture": [{"levels": None} | draws for draws in record["mixture"]],
    }
    later = dict.fromkeys(("ranges", "anchors", "kept_rows", "output_range"))
    return later | unknown | record | members


def _from_format_3(record: "Record") -> "Record":
    """It predicts as it did, and keeps the training rows that it has. Any weights were counts."""
    record = dict(record)
    if ranges := record.get("ranges"):
        record["ranges"] = ranges | {"is_ranked": ranges["is_skewed"]}
    if "mixture" not in record:
        return record
    kept, imputation = record.pop("kept_rows"), record.get("imputation")
    is_weighted = "sample_weight" in record["posteriors"][0][1]["setting"]["model_kwargs"]
    settings = {"repeats": "keep", "weighting": "counts" if is_weighted else "auto"}
    if record["settings"]["method"] == "svi":  # It was the default, and ran chains where it could.
        settings["method"] = "auto"
    return record | {
        "settings": record["settings"] | settings,
        "sketch": kept and kept | {"twins": []},
        "imputation": imputation and imputation | {"doubts_trends": False},
    }
