"""The bundles: configs, presets, and what is particular to each task."""
