from concurrent.futures import ThreadPoolExecutor

import numpy as np

from pipeseer.space.primitives.lightgbm import LightGBM


def test_training_is_silent_when_continued_in_another_thread(capfd):
    X = np.random.default_rng(0).normal(size=(30, 2))
    stages = LightGBM(steps=2).iterate_stages(X, X[:, 0], stride=1)
    next(stages)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, stages).result()
    assert capfd.readouterr() == ("", "")
