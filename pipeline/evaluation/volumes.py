"""How well predicted volumes agree with true ones (Bland and Altman, 1986; Lin, 1989)."""

from collections.abc import Sequence

import numpy as np

from oncoseg.imaging import Row

VOLUMES = ("true_volume_ml", "predicted_volume_ml")
_LIMIT_IN_SD = 1.96


def volume_differences(rows: Sequence[Row]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The means of the two, and the prediction less the truth: in ml, and in percent."""
    true, predicted = (np.array([row[name] for row in rows], float) for name in VOLUMES)
    means, differences = (predicted + true) / 2, predicted - true
    shares = differences[means > 0] / means[means > 0]
    return {"ml": (means, differences), "percent": (means[means > 0], 100 * shares)}


def volume_agreement(rows: Sequence[Row]) -> Row:
    points = volume_differences(rows)
    differences = points["ml"][1]
    spread = sum(np.var([row[name] for row in rows]) for name in VOLUMES) + differences.mean() ** 2
    has_spread = len(rows) > 1 and spread > 0
    return {
        **{f"difference_{unit}": _limits(own) for unit, (_, own) in points.items()},
        "concordance": float(1 - np.mean(differences**2) / spread) if has_spread else None,
    }


def _limits(differences: np.ndarray) -> Row:
    bias = float(differences.mean()) if len(differences) else 0.0
    reach = _LIMIT_IN_SD * float(differences.std(ddof=1)) if len(differences) > 2 else None
    limits = None if reach is None else [bias - reach, bias + reach]
    return {"bias": bias, "limits": limits, "n": len(differences)}
