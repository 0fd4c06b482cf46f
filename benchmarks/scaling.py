"""How each method's time grows with four times the training set, and four times the test set.

Linear growth is a ratio of 4.
"""

from common import Setting, load, timed

from harness import Method, Model

GROWING = ("k", "parts")  # parameters that are in proportion to the training set


def cost(setting: Setting, method: Method, n: int, tests: int) -> tuple[float, float, Model]:
    share = n / len(setting.train)
    scaled = {key: round(value * share) for key, value in method if key in GROWING}
    fitting, model = timed(setting.fit, method.model_copy(update=scaled), n)
    return fitting, certifying(setting, model, tests), model


def certifying(setting: Setting, model: Model, tests: int) -> float:
    threat = setting.plan.suite.threat_model
    return timed(lambda: [model.certify(x, threat) for x in setting.test[:tests].split(500)])[0]


if __name__ == "__main__":
    setting = load(__doc__)
    n, tests = len(setting.train), len(setting.test)
    entries = (job.entry for job in setting.plan.jobs if job.role == "certifies")
    methods = {entry.method.kind: entry.method for entry in entries}
    print(f"{'':24}{'fit':>8}{'certify':>9}{'train x4':>10}{'test x4':>9}")
    totals = [0.0] * 4
    for kind, method in methods.items():
        small = sum(cost(setting, method, n // 4, tests)[:2])
        fitting, whole, model = cost(setting, method, n, tests)
        quarter = certifying(setting, model, tests // 4)
        totals = [a + b for a, b in zip(totals, (fitting, whole, small, quarter), strict=True)]
        ratios = f"{(fitting + whole) / small:10.1f}{whole / quarter:9.1f}"
        print(f"{kind:24}{fitting:7.1f}s{whole:8.1f}s{ratios}", flush=True)
    fitting, whole, small, quarter = totals
    ratios = f"{(fitting + whole) / small:10.1f}{whole / quarter:9.1f}"
    print(f"{'all':24}{fitting:7.1f}s{whole:8.1f}s{ratios}")
