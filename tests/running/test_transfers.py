"""What would cross between the host and a GPU, counted on the CPU.

`.to("cpu:0")` copies a tensor as a move to another device does.
"""

import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness import Data
from harness.contracts.trial import Trial
from harness.methods.gaussian.sampler import Sampler
from harness.methods.ridge.exact_ridge import ExactRidge
from harness.running.device import DeviceData
from harness.running.runner import PlanRunner
from harness.running.tasks import RunWhole
from harness.running.worker import Message, TaskRunner
from harness.suite.file import SuiteFile
from harness.suite.plan import make_plan
from harness.utils.cache import digest
from support import blobs, training_data

DEVICE = torch.device("cpu:0")
WAITS = {"cpu", "numpy", "item", "tolist", "nonzero", "equal", "__bool__", "__int__", "__float__"}


class Traffic(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.uploaded, self.read = [], []  # the tensors, in order

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is Tensor.to and any(each is DEVICE for each in args):
            self.uploaded.append(args[0])
        elif function.__name__ in WAITS:
            self.read.append(args[0])
        return function(*args, **kwargs or {})


def test_a_worker_uploads_its_data_once_for_all_jobs(project):
    project.write("{kind: exact_ridge, grid: {l2: [1, 2]}}", "{kind: knn_vote, k: 3}")
    plan = make_plan(SuiteFile.read(project.suite))
    runner, worker = PlanRunner(plan, [DEVICE]), TaskRunner(DEVICE)
    data = runner.data(plan.jobs[0])
    with Traffic() as traffic:
        for job in plan.jobs:
            assert worker.perform(Message(RunWhole(), runner.spec(job), data, {})).found
    for host in (data.train.x, data.train.y, data.test.x):
        assert sum(each is host for each in traffic.uploaded) == 1


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_a_job_s_copy_is_hashed_on_the_host_until_it_changes(dtype):
    on_device, host = DeviceData(DEVICE), torch.arange(24).view(6, 4).to(dtype)
    copy = on_device.copy(host)
    expected = digest(copy.clone())
    with Traffic() as traffic:
        assert digest(copy) == expected
    assert traffic.read and copy.data_ptr() not in {each.data_ptr() for each in traffic.read}
    copy += 1
    assert digest(copy) == digest(copy.clone()) != expected
    assert digest(on_device.copy(host)) == expected, "the next job gets clean data"


def waits(work, *arguments):
    with Traffic() as traffic:
        work(*arguments)
    return len(traffic.read)


def test_predictions_return_once_however_many_batches():
    train: Data = training_data(ExactRidge(), *blobs(30), 3)
    trial = Trial(ExactRidge(), train, train.x, certifies=True)
    model = trial.fit()
    assert waits(trial.predict, model, blobs(5000)[0]) == waits(trial.predict, model, train.x) <= 2


def test_smoothing_waits_once_however_many_draws():
    sampler, x = Sampler(torch.nn.Linear(4, 3), 0.5, 3, batch_size=200), torch.zeros(2, 4)
    streams, rows = [torch.Generator(), torch.Generator()], torch.arange(2).numpy()
    assert [waits(sampler.votes, x, streams, rows, n) for n in (100, 20_000)] == [1, 1]
