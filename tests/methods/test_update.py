"""Learners with an `update` of their own, DomainBed's preset, and the choice of a checkpoint."""

import pytest
import torch

from harness import Data, register
from harness.methods import Learner
from harness.methods.learners.erm import Erm
from harness.methods.learners.reweighting import Reweighting
from support import blocks, spurious

IMAGES = "{kind: blobs, shape: [3, 8, 8]}"


def grouped_data():
    x, y, group = spurious((90, 10, 30, 70))
    return Data(x=x.float(), y=y, group=group, n_classes=2, seed=0)


def test_a_ported_update_is_the_built_in_learner():
    class Ported(Learner):
        def update(self, state, minibatches):
            assert len(minibatches) == 4 and state.memory.setdefault("first", state.step) == 0
            x, y = map(torch.cat, zip(*minibatches, strict=True))
            state.descend(torch.nn.functional.cross_entropy(state.network(x), y))

    keys, train = {"hidden": [4], "steps": 30}, grouped_data()
    ours, theirs = (
        kind(**keys).seeded_fit(train).scores(train.x) for kind in (Reweighting, Ported)
    )
    assert ours.allclose(theirs, atol=1e-4) and ours.abs().max() > 0.001
    assert Ported(steps=30).seeded_fit(train).affine()[0].any()  # a linear head is still certified


def test_mixup_and_mmd_in_the_manual(grouped):
    (grouped.folder / "ported.py").write_text(blocks("docs/learners.md", "python")[0], "utf-8")
    methods = [f"{{kind: {kind}, hidden: [8], steps: 100, lr: 0.02}}" for kind in ("mixup", "mmd")]
    assert grouped.run(*methods, plugins="[ported.py]").exit_code == 0
    assert all(row["attacked"] > 0.65 for row in grouped.rows(budget=0))


def test_a_stop_is_the_checkpoint():
    keys, train = {"hidden": [4], "steps": 25, "checkpoint_every": 10}, grouped_data()
    stops = Erm(**keys).seeded_fit(train).checkpoints()
    assert list(stops) == [10, 20, 25] and not stops[10].weights.equal(stops[20].weights)
    for step, model in stops.items():
        assert (
            Erm(**keys, stop_at=step).seeded_fit(train).scores(train.x).equal(model.scores(train.x))
        )


@pytest.mark.parametrize("select", ["", ", select: leave_one_domain_out", ", select: oracle"])
def test_the_rule_picks_a_checkpoint_before_training_goes_wrong(shifted, select):
    @register("spoilt", uses=["group_labels"])
    class Spoilt(Learner):
        def update(self, state, minibatches):
            x, y = map(torch.cat, zip(*minibatches, strict=True))
            wanted = y if state.step < 20 else (y + 1) % 3
            state.descend(torch.nn.functional.cross_entropy(state.network(x), wanted))

    method = f"{{kind: spoilt, steps: 100, lr: 0.3, checkpoint_every: 20{select}}}"
    assert shifted.run(method).exit_code == 0
    [row] = shifted.rows(budget=0)
    if "oracle" in select:  # which gets the last one alone
        assert row["chosen"] == {} and row["attacked"] < 0.3
    else:
        assert row["chosen"] == {"stop_at": 20} and row["attacked"] > 0.7


def test_a_chosen_checkpoint_can_be_verified(shifted):
    assert shifted.run("{kind: erm, hidden: [4], steps: 40, checkpoint_every: 20}").exit_code == 0
    assert shifted.verified("--recompute").exit_code == 0


def test_the_domainbed_preset(project):
    seen = []

    @register("watched", uses=["group_labels"])
    class Watched(Learner):
        def update(self, state, minibatches):
            norms = [m for m in state.featuriser.modules() if "BatchNorm" in type(m).__name__]
            sizes = tuple(len(y) for _, y in minibatches)
            seen.append(
                (state.optimiser.param_groups[0]["lr"], sizes, any(m.training for m in norms))
            )
            super().update(state, minibatches)

    method = "{kind: watched, preset: domainbed, steps: 3, backbone: {kind: cnn, batch_norm: true}}"
    keys = {"dataset": IMAGES, "threat_model": "{kind: subpopulation_hull}"}
    assert project.run(method, **keys).exit_code == 0
    assert set(seen) == {(5e-5, (32, 32, 32), False)}
    assert project.rows()[0]["params"]["select"] == {"kind": "domain_average", "share": 0.2}
    refused = project.run("{kind: erm, preset: domainbed}", **keys)
    assert refused.exit_code == 2 and "needs images" in " ".join(refused.output.split())
