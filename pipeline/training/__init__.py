"""Fitting a model to a cohort within a budget."""
