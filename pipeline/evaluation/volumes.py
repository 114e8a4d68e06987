"""How well predicted volumes agree with true ones (Bland and Altman, 1986; Lin, 1989)."""

from collections.abc import Sequence

import numpy as np

from oncoseg.imaging import Row

VOLUMES = ("true_volume_ml", "predicted_volume_ml")
_LIMIT_IN_SD = 1.96


def volume_agreement(rows: Sequence[Row]) -> Row:
    """Differences are the prediction less the truth. A percentage is of the mean of the two."""
    true, predicted = (np.array([row[name] for row in rows], float) for name in VOLUMES)
    differences, means = predicted - true, (predicted + true) / 2
    spread = true.var() + predicted.var() + differences.mean() ** 2
    has_spread = len(rows) > 1 and spread > 0
    return {
        "difference_ml": _limits(differences),
        "difference_percent": _limits(100 * differences[means > 0] / means[means > 0]),
        "concordance": float(1 - np.mean(differences**2) / spread) if has_spread else None,
    }


def _limits(differences: np.ndarray) -> Row:
    bias = float(differences.mean()) if len(differences) else 0.0
    reach = _LIMIT_IN_SD * float(differences.std(ddof=1)) if len(differences) > 2 else None
    limits = None if reach is None else [bias - reach, bias + reach]
    return {"bias": bias, "limits": limits, "n": len(differences)}
