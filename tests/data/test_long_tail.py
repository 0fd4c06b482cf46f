import torch

from harness.data.arrays import Arrays
from support import blobs

LONG_TAILED = "{kind: arrays, path: data.npz, imbalance: 25}"


def test_classes_shrink_geometrically_and_validation_stays_apart(project):
    x, y = blobs(300)
    project.save(x_train=x.numpy(), y_train=y.numpy())
    path = project.folder / "data.npz"
    data = Arrays(path=path, imbalance=25).load()
    assert data.train.y.bincount().tolist() == [100, 20, 4] and len(data.test) == 12
    assert data.train.x.equal(x[data.train.index])
    data = Arrays(path=path, validation=60).load()
    every = torch.cat([data.train.index, data.validation.index])
    assert len(data.validation) == 60 and every.sort().values.equal(torch.arange(300))


def test_a_row_is_scored_by_class_where_classes_are_uneven(project):
    x, y = blobs(300, spread=0.2)
    project.save(x_train=x.numpy(), y_train=y.numpy(), x_test=x[:30] + 0.01, y_test=y[:30])
    assert project.run("{kind: knn_vote, k: 15}", dataset=LONG_TAILED).exit_code == 0
    [report] = project.results().records[0].summary.reports
    shown = [[size, accuracy, median] for _, size, _, accuracy, median in report.rows]
    assert shown == [[100, 1, 7], [20, 1, 7], [4, 0, None]]
    assert "By class" in project.row_pages()
    project.run("{kind: knn_vote, k: 15}")
    assert not project.results().records[0].summary.reports
