"""The main suite needs no data, and gives the published numbers on any machine."""

import zlib

import pytest

from harness.data.standard import Cifar10
from harness.features.stored_file import Header, read_features
from harness.leaderboard.merge import among_published
from harness.results.store import Results, open_results, open_store, store_for
from harness.suite.file import SuiteFile, find_suite
from harness.suite.plan import make_plan
from harness.utils.files import published_folder
from support import harness

[FEATURES] = (published_folder() / "features").glob("cifar10_*.safetensors")
BOARDS = ["cifar10-label-flips", "cifar10-poisoning", "cifar10-long-tail-label-flips"]


def published(board):
    return open_store(store_for(published_folder(), board))


def test_the_stored_features_are_small_and_have_the_official_labels():
    data = read_features(FEATURES)
    assert FEATURES.stat().st_size <= 25e6 and data.train.x.shape == (50_000, 384)
    assert zlib.crc32(data.test.y.byte().numpy().data) == Cifar10.test_labels_crc


def test_they_were_made_from_the_official_images(real_data):
    real_data("cifar10")
    whole = Cifar10().read()
    assert whole.digest() == Header.read(FEATURES).source
    assert whole.train.y.equal(read_features(FEATURES).train.y)


@pytest.mark.parametrize("board", [*BOARDS, "quickstart"])
def test_a_run_without_data_has_the_terms_of_the_published_board(board):
    plan, theirs = make_plan(SuiteFile.read(find_suite(board))), published(board)
    assert {r.provenance["data"] for r in theirs.records} == {j.data_digest for j in plan.jobs}
    joined = among_published(Results(plan.board, [], theirs.store))
    assert len(joined.records) == len(plan.jobs) and not plan.board.trusted_accuracy


def test_every_certificate_is_the_published_one(tmp_path):
    flags = "--limit", 200, "--set", "audit.examples=0", "--out", tmp_path / "out"
    assert harness("run", "cifar_labelflip", *flags).exit_code == 0
    [own], theirs = open_results(tmp_path / "out"), published(BOARDS[0])
    for ours, other in zip(own.records[:-1], theirs.records[:-1], strict=True):
        found, stored = (
            results.outcomes(record).set_index("index")[["correct", "certified_radius"]]
            for results, record in ((own, ours), (theirs, other))
        )
        assert found.equals(stored.loc[found.index]), ours.method
