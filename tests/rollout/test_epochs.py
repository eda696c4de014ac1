import numpy as np

from verihub.core.hashing import derive_seed
from verihub.rollout.epochs import ShuffledEpochs


def test_each_epoch_has_the_order_that_stored_runs_resume_with():
    epochs = ShuffledEpochs(7, "given")
    for epoch, size in ((0, 5), (3, 5), (0, 5), (0, 9)):
        expected = np.random.default_rng(derive_seed(7, "given", epoch)).permutation(size).tolist()
        assert [epochs.index(epoch * size + at, size) for at in range(size)] == expected
