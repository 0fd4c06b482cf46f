"""Every built-in method on CUDA, real or simulated, under its own threat models and some others."""

from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np
import pytest
import torch

from harness import InputError, ThreatModel
from harness.submitting.check_suite import CheckSuite
from simulated_cuda import simulated_cuda
from support import built_in_methods

SAMPLING = 0.15  # the devices draw different noise, and a check suite has few examples
AUDIT = {"examples": 1, "refits": 3, "queries": 20}


def executed(suite, device):
    torch.set_float32_matmul_precision("high")  # as an imported training script leaves it
    torch.backends.cudnn.allow_tf32 = True
    suite.runner.devices = [torch.device(device)]
    entry = replace(suite.job.entry, audit=suite.limits.model_copy(update=AUDIT))
    return suite.runner.execute(replace(suite.job, entry=entry))


def check_suites(method):
    """The methods take turns as baselines, so that each threat model gets several."""
    threats, turn = list(ThreatModel.kinds.values()), built_in_methods().index(method)
    baselines = len(threats) if method.kind in ("exact_ridge", "undefended") else 1
    for threat in threats[turn % len(threats) :] + threats[: turn % len(threats)]:
        if (declared := threat.kind in method.declaration.claims) or baselines:
            with suppress(InputError):
                yield CheckSuite.of(method, [threat])
                baselines -= not declared


@pytest.mark.parametrize("gpu", ["simulated", pytest.param("real", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("method", built_in_methods(), ids=lambda method: method.kind)
def test_cuda_agrees_with_the_cpu(method, gpu):
    suites = list(check_suites(method))
    assert suites
    for suite in suites:
        with simulated_cuda() if gpu == "simulated" else nullcontext():
            cuda, cuda_table = executed(suite, "cuda:0")
        said = f"{suite.threat.kind}: {cuda.verdict.message}"
        if cuda.verdict.status == "ok" and not suite.certifies:
            continue
        cpu, cpu_table = executed(suite, "cpu")  # through one cache, so a network is trained once
        assert cuda.verdict.status == cpu.verdict.status, said
        if cpu.verdict.status == "failed":  # a baseline may lack what a threat model needs
            assert cuda.verdict.message == cpu.verdict.message and suite.job.role == "baseline"
            continue
        certified = ([point.certified for point in r.summary.points] for r in (cuda, cpu))
        np.testing.assert_allclose(*np.array(list(certified), float), SAMPLING, SAMPLING)
        if cpu.verdict.basis == "deterministic" and "certified_radius" in cpu_table:
            for column in ("prediction", "certified_radius"):  # TF32 would be off by 1e-3
                np.testing.assert_allclose(cuda_table[column], cpu_table[column], 1e-5, 1e-7)
