"""Files of earlier formats, as the present one would have written them.

No other module knows a format's history.
"""

import numpy as np

from ssdl_ppl._runtime.types import Record

_N_ANCHORS = 2048
"""As many as a fit keeps for `to_sparse`."""


def upgraded(kind: str, record: Record, version: int) -> tuple[str, Record]:
    """Format 3 gained entries as it went, so each step fills in only what a record lacks."""
    if version <= 4 and "posteriors" in record:
        record = record | {"groupings": None}
    if version >= 4:
        return kind, record
    if "setting" in record:
        return _posterior(kind, record)
    if kind == "sparse_model":
        encoding = record.get("encoding") and _encoding(record["encoding"])
        return kind, record | {"encoding": encoding, "ranges": _ranges(record)}
    if "settings" in record:
        record = _estimator(record)
    return kind, _sparse_estimator(record) if "posteriors" in record else record


def _posterior(kind: str, record: Record) -> tuple[str, Record]:
    absent: Record = {"history": np.empty((0, 5)), "training": {}, "sample_stats": {}}
    absent |= {"credit": 0.0, "start_elbos": np.empty(0), "variational": None}
    record = absent | record | {"setting": {"x_hash": None, "columns": None} | record["setting"]}
    if record["variational"]:
        record["variational"] = _posterior("variational", record["variational"])[1]
    return ("sampled", _refined(record)) if kind == "refined" else (kind, record)


def _refined(record: Record) -> Record:
    """Format 2 had guides with a single mask, and values that a chain drew given that mask."""
    draws, is_active = dict(record["draws"]), record["params"]["mask_score"] > 0
    slab = np.zeros((len(draws["values"]), len(is_active)))
    slab[:, is_active] = draws.pop("values")
    draws |= {"mask": np.tile(is_active.astype(np.int32), (len(slab), 1)), "slab": slab}
    stored = {"draws": {name: x[None] for name, x in draws.items()}, "variational": record}
    rest = {name: x for name, x in record.items() if name != "guide"}
    return rest | stored | {"history": np.empty((0, 5))}


def _estimator(record: Record) -> Record:
    """Format 1 had only numeric columns."""
    if "encoding" not in record:
        centre = record["x_scaling"]["centre"].tolist()
        names = record["feature_names"] or [f"x{j}" for j in range(len(centre))]
        columns = [{"name": name, "fill": fill} for name, fill in zip(names, centre, strict=True)]
        record = record | {"encoding": {"columns": columns, "notes": []}}
    about = dict(record.get("provenance", {"dict": {}})["dict"])
    if reading := about.get("reading"):
        orders = reading["dict"].get("dates", {"dict": {}})["dict"]
        styles = [[name, {"order": order}] for name, order in orders.items()]
        about["reading"] = {"dict": reading["dict"] | {"styles": styles, "is_partial": True}}
    if scores := about.get("held_out"):
        renamed = {"constant_rmse": "target_sd", "constant_error": "majority_error"}
        older = {new: scores["dict"][old] for new, old in renamed.items() if old in scores["dict"]}
        about["held_out"] = {"dict": older | scores["dict"]}
    encoding = _encoding(record["encoding"])
    return record | {"encoding": encoding, "ranges": _ranges(record), "provenance": {"dict": about}}


def _encoding(encoding: Record) -> Record:
    return encoding | {"reading": '{"styles": [], "is_partial": true}'}


def _ranges(record: Record) -> Record | None:
    ranges = record.get("ranges")
    return ranges and ranges | {"is_ranked": ranges["is_skewed"]}


def _sparse_estimator(record: Record) -> Record:
    """It predicts as it did, and keeps any training rows that it has. Its weights were counts."""
    is_weighted = "sample_weight" in record["posteriors"][0][1]["setting"]["model_kwargs"]
    settings = {"repeats": "keep", "weighting": "counts" if is_weighted else "auto"}
    if record["settings"]["method"] == "svi":  # It was the default, and ran chains where it could.
        settings["method"] = "auto"
    absent = {
        "feature_importances": np.full(len(record["feature_inclusion"]), np.nan),
        "correlated": np.zeros((0, 2), int),
        "output_range": None,
    }
    imputation = record.get("imputation")
    converted = {
        "settings": record["settings"] | settings,
        "posteriors": [_posterior(*member) for member in record["posteriors"]],
        "mixture": [{"levels": None} | draws for draws in record["mixture"]],
        "anchors": record.get("anchors") or _anchors(record["x_scaling"]["scale"]),
        "sketch": (record.get("kept_rows") or _typical_row(record)) | {"twins": []},
        "imputation": imputation and imputation | {"doubts_trends": False},
    }
    return absent | record | converted


def _anchors(scale: np.ndarray) -> Record:
    """All that such a file says of its inputs' law is that they are standardised."""
    inputs = np.flatnonzero(np.isfinite(scale))
    rows = np.random.default_rng(0).standard_normal((_N_ANCHORS, len(inputs)), np.float32)
    return {"inputs": inputs, "rows": rows}


def _typical_row(record: Record) -> Record:
    """A sketch whose background is the medians and the commonest levels."""
    columns = record["encoding"]["columns"]
    row = [np.argmax(own["shares"][:-1]) if own.get("levels") else own["fill"] for own in columns]
    shares = [share for own in columns for share in own.get("shares", ())]
    counts = np.round(np.multiply(shares, record["provenance"]["dict"].get("n_rows", 0)))
    return {"columns": np.arange(len(row)), "background": np.array([row], float), "counts": counts}
