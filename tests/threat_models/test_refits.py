"""The audit shares refits and shortens them, and takes no plugin's word for either."""

from dataclasses import replace

import torch

from harness import Method, Model
from harness.audit.per_example.refits import Refits
from harness.contracts.trial import Trial
from harness.methods.aggregation.partition_vote import PartitionVote
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.methods.votes.knn_vote import KnnVote
from support import blobs, training_data

X, Y = blobs(30, spread=0.2)
SHIFTED = (Y + 1) % 3


def refits(method, monkeypatch):
    """Gives the method's `Refits`, and a list of its whole fits from now on."""
    trial = Trial(method, training_data(method, X, Y, 3), X, certifies=True)
    found, fits, fit = Refits(trial, trial.fit()), [], Trial.fit
    monkeypatch.setattr(Trial, "fit", lambda *a, **k: fits.append(k) or fit(*a, **k))
    return found, fits


def test_one_fit_serves_every_example(monkeypatch):
    found, fits = refits(KnnVote(k=3), monkeypatch)
    assert [found.answer(SHIFTED, x, -1) for x in X] == SHIFTED.tolist()
    assert len(fits) == 3, "its own, and two which show that models are independent"
    assert found.only_relabel(replace(found.trial.train, y=SHIFTED))
    assert not found.only_relabel(replace(found.trial.train, x=X + 1))


class OneEstimator(Method, Model):
    def fit(self, train):
        LATEST[:] = train.y
        return self

    def predict(self, x):
        return LATEST[torch.cdist(x, X).argmin(1)]


LATEST = Y.clone()


def test_models_that_share_an_estimator_are_never_reused(monkeypatch):
    found, _ = refits(OneEstimator(), monkeypatch)
    for y in (Y, SHIFTED, Y, SHIFTED, Y):
        assert found.answer(y, X[0], -1) == y[0]


def test_a_shortcut_may_only_say_that_an_attack_failed(monkeypatch):
    found, fits = refits(PartitionVote(parts=3), monkeypatch)
    assert found.answer(Y.clone(), X[0], int(Y[0])) == Y[0] and not fits
    assert found.answer(SHIFTED, X[0], int(Y[0])) == SHIFTED[0] and len(fits) == 1


class Stubborn(ExactRidge):
    def fit(self, train):
        model = super().fit(train)
        model.relabel = lambda y: model
        return model


def test_a_plugin_gets_no_shortcut_even_inside_a_built_in_wrapper(monkeypatch):
    for method in (Stubborn(), PartitionVote(parts=3, base=Stubborn())):
        found, fits = refits(method, monkeypatch)
        assert found.answer(Y.clone(), X[0], int(Y[0])) == Y[0] and len(fits) == 1
        assert found.answer(SHIFTED, X[0], int(Y[0])) == SHIFTED[0]
