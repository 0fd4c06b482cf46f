"""Every built-in method on CUDA, against the same job on the CPU."""

import numpy as np
import pytest
import torch

from harness.submitting.check_suite import CheckSuite, threats_to_check
from support import built_in_methods

SAMPLING = 0.15  # the devices draw different noise, and a check_suite has few examples


@pytest.mark.gpu
@pytest.mark.parametrize("method", built_in_methods(), ids=lambda method: method.kind)
def test_cuda_agrees_with_the_cpu(method):
    for threats in threats_to_check(method):
        ends = []
        for device in ("cpu", "cuda"):  # through one cache, so a network is trained once
            torch.set_float32_matmul_precision("high")  # as an imported training script leaves it
            torch.backends.cudnn.allow_tf32 = True
            check_suite = CheckSuite.of(method, threats, device)
            ends.append(check_suite.runner.execute(check_suite.job))
        (cpu, cpu_table), (cuda, cuda_table) = ends
        assert cuda.verdict.status == cpu.verdict.status != "failed", cuda.verdict.message
        certified = ([point.certified for point in r.summary.points] for r in (cuda, cpu))
        np.testing.assert_allclose(*np.array(list(certified), float), SAMPLING, SAMPLING)
        if cpu.verdict.basis == "deterministic" and "certified_radius" in cpu_table:
            for column in ("prediction", "certified_radius"):  # TF32 would be off by 1e-3
                np.testing.assert_allclose(cuda_table[column], cpu_table[column], 1e-5, 1e-7)
