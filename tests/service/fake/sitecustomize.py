"""Makes `tuner.api` the fake in every Python process that has this folder on its PYTHONPATH."""

import sys
from importlib.util import spec_from_file_location
from pathlib import Path


class FakeFinder:
    @staticmethod
    def find_spec(name, path, target=None):
        return (
            spec_from_file_location(name, Path(__file__).with_name("api.py")) if name == "tuner.api" else None
        )


sys.meta_path.insert(0, FakeFinder)
