import numpy as np
import xgboost

from tuner.cost.trees import Trees


def test_predictions_do_not_depend_on_how_the_stored_base_score_is_read():
    """xgboost 3.0 takes the list that later releases store for 0.5."""
    features = np.random.default_rng(0).standard_normal((50, 2), np.float32)
    trees = Trees.fit(features, ["a", "b"], lambda times: (times - features[:, 1], np.ones(50)), 5, {})
    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(trees.content))
    booster.set_param({"base_score": 0.5})
    misread = Trees(bytes(booster.save_raw("ubj")))
    assert misread != trees and np.array_equal(misread.log_ms(features), trees.log_ms(features))
