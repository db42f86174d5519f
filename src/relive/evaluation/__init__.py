"""Off-policy evaluation: what a policy would have earned, judged from another policy's log."""

from relive.evaluation._bootstrap import Estimate
from relive.evaluation._estimators import (
    direct_method,
    doubly_robust,
    inverse_propensity,
    sequential_doubly_robust,
    weighted_importance_sampling,
)

__all__ = [
    "Estimate",
    "direct_method",
    "doubly_robust",
    "inverse_propensity",
    "sequential_doubly_robust",
    "weighted_importance_sampling",
]

Estimate.__module__ = __name__  # So that a pickle names no private module.
