import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression as Reference
from torch.nn.functional import cross_entropy

from harness.data import Dataset
from harness.methods.baselines.logistic_regression import LogisticRegression
from harness.methods.baselines.small_cnn import SmallCnn
from support import THREAT, blobs, fitted


def test_logistic_regression_matches_scikit_learn():
    x, y = blobs(200, spread=2)
    model = fitted(LogisticRegression(l2=4), x, y, 3)
    reference = Reference(C=1 / 4, fit_intercept=False, tol=1e-10, max_iter=1000)
    reference.fit(np.c_[x, np.ones(200)], y)
    weights = model.fit.v.double() @ model.basis.T
    assert np.allclose(weights, reference.coef_, atol=5e-3)


def test_influence_attack_works_where_as_many_random_flips_do_not():
    (x, y), (test, _) = blobs(300), blobs(8, seed=1)
    method = LogisticRegression()
    model, generator, by_chance = fitted(method, x, y, 3), torch.Generator().manual_seed(0), 0
    for point, prediction in zip(test, model.predict(test), strict=True):
        [flips] = model.attack(point, THREAT)
        flips = flips.first(flips.enough)
        assert len(flips) < 90
        assert fitted(method, x, flips.applied_to(y), 3).predict(point[None]) != prediction
        elsewhere = torch.randperm(300, generator=generator)[: len(flips)]
        random = fitted(method, x, y.index_put((elsewhere,), flips.label), 3)
        by_chance += int(random.predict(point[None]) != prediction)
    assert by_chance <= 1


def test_small_cnn_learns_digits():
    data = Dataset.model_validate({"kind": "digits"}).load()
    model = fitted(SmallCnn(), data.train.x, data.train.y, 10)
    assert (model.predict(data.test.x) == data.test.y).float().mean() > 0.9


def test_relabelling_logistic_regression_answers_as_a_new_fit_does():
    x, y = blobs(300, spread=2)
    changed = torch.cat([(y[:40] + 1) % 3, y[40:]])
    clean, whole = (fitted(LogisticRegression(), x, labels, 3) for labels in (y, changed))
    test, _ = blobs(200, spread=2, seed=1)
    moved = test[clean.predict(test) != whole.predict(test)]
    assert len(moved) > 3
    for point in (*moved, *test[:20]):
        assert clean.relabel(changed).predict(point[None]) == whole.predict(point[None])


@pytest.mark.parametrize(("scale", "l2"), [(1, 1e-4), (1000, 1), (1e-3, 1)])
def test_logistic_regression_reaches_the_least_loss_however_it_is_conditioned(scale, l2):
    x, y = blobs(200, spread=1.2)
    z = np.c_[x * scale, np.ones(200)].astype(float)
    model = fitted(LogisticRegression(l2=l2), x * scale, y, 3)
    reference = Reference(C=1 / l2, fit_intercept=False, solver="newton-cg", tol=1e-9).fit(z, y)

    def loss(w):
        return cross_entropy(torch.tensor(z) @ w.T, y, reduction="sum") + l2 * w.square().sum() / 2

    assert loss(model.fit.v.double() @ model.basis.T) < loss(torch.tensor(reference.coef_)) + 0.01
