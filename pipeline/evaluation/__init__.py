"""Scoring masks against the truth."""
