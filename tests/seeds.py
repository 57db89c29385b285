import os


def seeds(count):
    """The first half of them, or with ALL_SEEDS=1, all."""
    return range(count if os.environ.get("ALL_SEEDS") == "1" else count // 2)
