"""The pipeline that every task shares: cohort, training, inference, evaluation and reports."""

VERSION = "0.1.0"
