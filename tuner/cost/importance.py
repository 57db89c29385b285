"""Which features a model's trees rely on."""

from functools import lru_cache

from tuner.cost.trees import Trees


@lru_cache(maxsize=4)
def importance_of(trees: Trees) -> dict[str, float]:
    """Each feature's share of the loss that the splits took away in training, largest first."""
    gains = {
        name: gain
        for name, gain in trees.booster.get_score(importance_type="total_gain").items()
        if isinstance(gain, float)
    }
    total = sum(gains.values())
    return {name: gains[name] / total for name in sorted(gains, key=gains.__getitem__, reverse=True)}
