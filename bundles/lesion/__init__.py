"""Any CT lesion from a line or a click."""
