"""ONNX files, checkpoints with their architecture, and VNN-LIB properties."""

import gzip
import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from harness import InputError, Network, Task, load_results
from harness.threat_models.ball.vnnlib import Property
from support import harness

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnx2pytorch")

NETS = """
from torch import nn

class Net(nn.Module):
    def __init__(self, activation="ReLU", softmax=False):
        super().__init__()
        self.first, self.norm, self.pool = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2)
        self.activation, self.last = getattr(nn, activation)(), nn.Linear(16, 3)
        self.softmax = softmax

    def forward(self, x):
        x = self.pool(self.activation(self.norm(self.first((x - 0.5) / 0.25))))
        scores = self.last(x.view(x.size(0), -1))
        return scores.softmax(1) if self.softmax else scores
"""


def export(network, path, *shape):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network.eval(), (torch.zeros(1, *shape),), path, dynamo=False)


@pytest.fixture
def images(tmp_path, monkeypatch):
    """Builds a small network, and saves images with its own answers as their labels."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nets.py").write_text(NETS)
    exec(NETS, names := {})

    def build(**args):
        torch.manual_seed(0)
        network, x = names["Net"](**args).eval(), torch.randint(256, (20, 3, 6, 6))
        with torch.no_grad():
            network.last.bias -= network(x / 255).log_softmax(1).mean(0)
            np.savez("data.npz", x_test=x.byte(), y_test=network(x / 255).argmax(1))
        return network

    return build


def figures_of(*flags):
    command = "report", "data.npz", "--data", "n_classes=3", "--threats", "linf_ball"
    result = harness(*command, *flags)
    assert result.exit_code == 0, result.output
    return json.loads(Path("report/site/report.json").read_bytes())


def test_an_onnx_file_and_its_checkpoint_get_one_bracket(images):
    export(network := images(softmax=True), "net.onnx", 3, 6, 6)
    torch.save(network.state_dict(), "net.pt")
    first = figures_of("--model", "net.onnx")
    second = figures_of("--model", "net.pt", "--architecture", "nets.py:Net")
    assert (first["model"], second["model"]) == ("net.onnx", "net.pt")
    assert first["accuracy"]["value"] == second["accuracy"]["value"] == 1
    one, two = (each["threats"]["linf_ball"]["budgets"] for each in (first, second))
    assert [b["certified"] for b in one] == [b["certified"] for b in two]
    assert all(b["certified"] <= b["attacked"] for b in one)
    assert one[0]["certified"] > 0.3 and one[-1]["attacked"] < 0.7


def test_an_operator_without_bounds_is_named_and_attacked(images):
    export(images(activation="Tanh"), "net.onnx", 3, 6, 6)
    ball = figures_of("--model", "net.onnx")["threats"]["linf_ball"]
    assert "tanh" in ball["message"].lower() and ball["certified"] is None and ball["attacked"] < 1


def test_a_conversion_that_differs_is_not_used(images, monkeypatch):
    export(images(), "net.onnx", 3, 6, 6)
    monkeypatch.setattr("onnx2pytorch.operations.Div.forward", lambda _, x, other: x * other)
    figures = figures_of("--model", "net.onnx")
    ball = figures["threats"]["linf_ball"]
    assert figures["accuracy"]["value"] == 1 and "other scores than ONNX Runtime" in ball["message"]
    assert ball["certified"] is None and ball["attacked"] < 1


def test_a_saturated_softmax_hides_no_wrong_conversion(tmp_path, monkeypatch):
    class Sure(nn.Module):
        def forward(self, x):
            return (x / torch.tensor([2.0, 3.0]) + torch.tensor([500.0, 0])).softmax(1)

    export(Sure(), tmp_path / "net.onnx", 2)
    monkeypatch.setattr("onnx2pytorch.operations.Div.forward", lambda _, x, other: x * other)
    network = Network.model_validate({"kind": "onnx", "path": tmp_path / "net.onnx"})
    built = network.build(Task(n_train=0, n_classes=2, raw_shape=(2,)))
    assert built(torch.tensor([[0, 1400.0], [0, 1600.0]])).argmax(1).tolist() == [0, 1]


def test_the_classes_of_an_exported_estimator_and_a_networks_own_order(images):
    make, kinds = onnx.helper, onnx.TensorProto
    keys = {"coefficients": [1.0, -1.0], "intercepts": [0.0, 0.0], "domain": "ai.onnx.ml"}
    node = make.make_node("LinearClassifier", ["x"], ["y", "p"], classlabels_ints=[1, 0], **keys)
    x, y, p = map(
        make.make_tensor_value_info,
        "xyp",
        (kinds.FLOAT, kinds.INT64, kinds.FLOAT),
        ([None, 1], [None], [None, 2]),
    )
    opsets = [make.make_opsetid("", 13), make.make_opsetid("ai.onnx.ml", 1)]
    model = make.make_model(
        make.make_graph([node], "g", [x], [y, p]), opset_imports=opsets, ir_version=8
    )
    onnx.save(model, "linear.onnx")
    np.savez("line.npz", x_test=np.linspace(-1, 1, 20), y_test=np.arange(20) // 10)
    result = harness("report", "line.npz", "--model", "linear.onnx", "--threats", "l2_ball")
    assert "Accuracy: 100.0%" in result.stdout
    assert "LinearClassifier" in Path("report/site/report.html").read_text("utf-8")

    export(images(), "net.onnx", 3, 6, 6)
    swapped = figures_of("--model", "net.onnx", "--arg", "classes=[0, 2, 1]")
    assert (
        swapped["classes"]["1"]["value"]
        == 0
        < swapped["threats"]["linf_ball"]["budgets"][0]["certified"]
    )


def test_channels_last_and_a_layout_that_is_ambiguous(tmp_path):
    class Last(nn.Linear):
        def forward(self, x):
            return super().forward(x[:, 0, 1])

    task, x = Task(n_train=0, n_classes=2, raw_shape=(3, 4, 5)), torch.rand(7, 3, 4, 5)
    export(network := Last(3, 2), tmp_path / "last.onnx", 4, 5, 3)
    loaded = Network.model_validate({"kind": "onnx", "path": tmp_path / "last.onnx"}).build(task)
    assert loaded(x).allclose(network(x.permute(0, 2, 3, 1)), atol=1e-6)
    export(nn.Linear(60, 2), tmp_path / "flat.onnx", 60)
    with pytest.raises(InputError, match="takes examples of shape"):
        Network.model_validate({"kind": "onnx", "path": tmp_path / "flat.onnx"}).build(task)


def property_text(low, high, unsafe):
    lines = [f"(declare-const {v}_{i} Real)" for v, n in (("X", 2), ("Y", 3)) for i in range(n)]
    for i in range(2):
        lines += [f"(assert (>= X_{i} {low[i]})) ; a comment", f"(assert (>= {high[i]} X_{i}))"]
    return "\r".join([*lines, unsafe])


BEATS_0 = "(assert (or (and (>= Y_1 Y_0)) (and (<= Y_0 Y_2))))"
WINS_2 = "(assert (>= Y_2 Y_0)) (assert (>= Y_2 Y_1))"
# The scores are (relu(x0), relu(x1), 0.5).
PROPERTIES = {
    "safe": ([0.6, 0], [5, 0.59], BEATS_0, "holds"),
    "corner": ([0.6, 0], [5, 0.61], BEATS_0, "violated"),
    "third": ([0.49, -3], [1, 0], BEATS_0, "violated"),
    "tie": ([0.5, -1], [1, 0], BEATS_0, "unknown"),
    "tie_on_the_widest_axis": ([0.5, -0.1], [1.5, 0.1], BEATS_0, "unknown"),
    "other_winner": ([0, 0.7], [0.6, 1], WINS_2, "holds"),
    "point": ([0.5, 0], [0.5, 0], BEATS_0, "unknown"),
    "wrong": ([0, 0.7], [0.6, 1], BEATS_0, "violated"),
}

OVERCLAIMS = """
    @register("generous", certifies=[LinfBall])
    class Generous(IntervalBounds):
        def fit(self, train):
            model = super().fit(train)
            radii = model.radii
            model.radii = lambda *given: radii(*given) + 10
            return model
    """


def test_properties_are_decided_and_a_false_proof_is_refuted(project):
    network = nn.Sequential(nn.ReLU(), nn.Linear(2, 3))
    network[1].load_state_dict({"weight": torch.eye(3, 2), "bias": torch.tensor([0, 0, 0.5])})
    export(network, project.folder / "net.onnx", 2)
    for name, (*stated, _) in PROPERTIES.items():
        text = property_text(*stated).encode()
        (project.folder / f"{name}.vnnlib.gz").write_bytes(gzip.compress(text))
    (project.folder / "i.csv").write_text(
        "".join(f"net.onnx,{n}.vnnlib,9\n \n" for n in PROPERTIES)
    )
    methods = ["linear_bounds, sequential: true", "linear_bounds", "milp", "generous"]
    project.run(
        *(f"{{kind: {method}, network: {{kind: onnx}}}}" for method in methods),
        dataset="{kind: vnnlib, path: i.csv}",
        threat_model="{kind: vnnlib}",
        plugins=project.plugin(OVERCLAIMS),
    )
    *sound, false = project.results().records
    for record in sound:
        verdicts = [verdict for _, verdict in record.summary.reports[0].rows]
        assert verdicts == [own[-1] for own in PROPERTIES.values()], record.verdict.message
    assert false.verdict.status == "refuted"
    assert load_results(project.out)["certified"][0] == pytest.approx(2 / 8)

    # A proof about another network is none.
    other = "{kind: linear_bounds, network: {kind: onnx, mean: [-9, 0]}}"
    project.run(other, dataset="{kind: vnnlib, path: i.csv}", threat_model="{kind: vnnlib}")
    assert project.results().records[0].verdict.status != "ok"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (property_text([0, 0], [1, 1], ""), "which outputs are unsafe"),
        (property_text([0, 2], [1, 1], BEATS_0), "crossed"),
        (property_text([0, 0], [1, 1], "(assert (>= Y_1 3.5))"), "'3.5' where"),
        (property_text([0, 0], [1, 1], "(assert (>= (+ Y_1 Y_2) Y_0))"), "arithmetic"),
        (property_text([0, 0], [1, 1], BEATS_0 + "(assert (or (<= X_0 0) (>= X_0 1)))"), "Only a"),
        (property_text(["(- 3 1)", 0], [5, 1], BEATS_0), "arithmetic"),
        (property_text([0, 0], [1, 1], BEATS_0[:-1]), "never closes"),
    ],
)
def test_a_property_that_is_no_box_is_refused(tmp_path, text, cause):
    (path := tmp_path / "p.vnnlib").write_text(text)
    with pytest.raises(InputError, match=cause):
        Property.read(path)
