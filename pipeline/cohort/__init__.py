"""From a folder of files to cases, patients, splits and prepared data."""
