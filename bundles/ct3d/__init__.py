"""Tumours in 3D CT."""
