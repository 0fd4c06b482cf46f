import pytest
import torch

from harness import ABSTAIN, Method
from harness.utils.plugins import load_installed
from support import THREAT, blobs, built_in_methods, fitted

load_installed()

METHODS = [
    {"kind": "exact_ridge"},
    {"kind": "smoothed_ridge"},
    {"kind": "sampled_label_smoothing", "samples": 40},
    {"kind": "knn_vote", "k": 1},
    {"kind": "spectral_vote", "k": 1},
    {"kind": "cluster_vote", "linear": 0.75},
    {"kind": "matched_vote"},
    *(
        {"kind": kind, "parts": 1}
        for kind in ("partition_vote", "white_box_vote", "dpa", "run_off")
    ),
    {"kind": "finite_aggregation", "parts": 1, "spread": 2},
    {"kind": "bagging", "samples": 40},
    {"kind": "nearest_neighbours", "k": 1},
    {"kind": "logistic_regression"},
]
every_method = pytest.mark.parametrize(
    "method",
    [Method.model_validate(method) for method in METHODS],
    ids=[method["kind"] for method in METHODS],
)


def exercise(method, x, y, test):
    model = fitted(method, x, y, 3)
    prediction = model.predict(test)
    assert torch.equal(prediction, torch.cat([model.predict(point[None]) for point in test]))
    if method.declaration.certifies:
        claimed = model.certify(test, THREAT).prediction
        assert ((claimed == prediction) | (claimed == ABSTAIN)).all()
    for flips in model.attack(test[0], THREAT):
        assert flips.index.device == flips.label.device == x.device
    return prediction


def test_the_list_is_whole():
    certifying = {m.kind for m in built_in_methods() if type(THREAT) in m.declaration.certifies}
    assert certifying == {method["kind"] for method in METHODS} - {"logistic_regression"}


@every_method
def test_tensors_follow_the_data_not_the_default_device(method):
    """Needs no GPU: a tensor made without naming a device lands on `meta`, and cannot be used."""
    (x, y), (test, labels) = blobs(90, spread=0.5), blobs(9, spread=0.5, seed=1)
    with torch.device("meta"):
        prediction = exercise(method, x, y, test)
    assert (prediction == labels).sum() >= 8


@every_method
@pytest.mark.parametrize(
    "x", [torch.ones(1, 1), torch.zeros(4, 2), torch.ones(2, 1, 3, 3)], ids=["one", "zeros", "wide"]
)
def test_degenerate_inputs(method, x):
    prediction = exercise(method, x, torch.zeros(len(x), dtype=torch.long), x)
    assert set(prediction.tolist()) <= {0, ABSTAIN}
