"""Candidates on one split and one budget, and the statistics that compare them."""
