"""The results' metrics, worked out by numpy in f64."""

import math

import numpy as np
import pytest


def metrics(reference: np.ndarray, candidate: np.ndarray) -> dict[str, float]:
    columns = reference.shape[-1] if reference.ndim else 1
    a, b = (np.asarray(side, np.float64).reshape(-1, columns) for side in (reference, candidate))
    finite = np.isfinite(a) & np.isfinite(b)
    counts = {"non_finite": np.sum(~np.isfinite(b)), "zeros": np.sum(b == 0), "elements": a.size}
    a, b = np.where(finite, a, 0), np.where(finite, b, 0)
    d = np.abs(a - b)
    aa, ab, bb, dd = (float(np.sum(product)) for product in (a * a, a * b, b * b, d * d))
    with np.errstate(divide="ignore", invalid="ignore"):
        rows = np.nan_to_num(np.sum(d * d, axis=1) / np.sum(a * a, axis=1), posinf=np.inf)
    return counts | {
        "cosine": ab / math.sqrt(aa) / math.sqrt(bb),
        "mse": dd / finite.sum(),
        "relative_mse": dd / aa,
        "snr_db": 10 * math.log10(aa / dd) if dd else math.inf,
        "max_abs_error": d.max(),
        "mean_abs_error": d.sum() / finite.sum(),
        "gain": ab / aa,
        "worst_row": rows.argmax(),
        "worst_row_relative_mse": rows.max(),
        "reference_min": a[finite].min(),
        "reference_max": a[finite].max(),
        "candidate_min": b[finite].min(),
        "candidate_max": b[finite].max(),
    }


def assert_metrics(result: dict, reference: np.ndarray, candidate: np.ndarray) -> None:
    for name, value in metrics(reference, candidate).items():
        expected = pytest.approx(value, rel=1e-6, abs=0) if math.isfinite(value) else None
        assert result[name] == expected, (result["tensor"], name)
