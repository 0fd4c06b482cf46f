"""Charts and example images of a training run and its control."""

from collections import Counter

import torch
from torch import Tensor

from harness import Chart, Exhibit, Report, Series, Split, picture
from harness.threat_models.opposing_signals.trajectory import Trajectory

WINDOW = 40  # steps
MOST_POINTS = 300  # of a line
SHOWN = 12  # examples of a group


def charts(run: Trajectory, control: Trajectory, edge: float | None) -> list[Report]:
    both = {"run": run, "control": control}
    sharpness = [
        Series(name=name, x=list(each.sharpness), y=list(each.sharpness.values()))
        for name, each in both.items()
    ]
    if edge:
        last = len(run.losses) - 1
        sharpness.append(Series(name="2 / lr", x=[0, last], y=[edge] * 2, guide=True))
    return [
        _chart("Sharpness", "The largest eigenvalue of the Hessian.", "sharpness", sharpness),
        *(
            _chart(
                f"The {name}'s groups",
                "Their mean losses throughout: the lowest and the highest of every few steps.",
                "loss",
                [_extremes(label, values) for label, values in _lines(each).items()],
            )
            for name, each in both.items()
        ),
        _chart(
            "Step by step",
            f"The run's groups, over the {WINDOW} steps in which they swing most.",
            "loss",
            _close_up(run),
        ),
    ]


def _lines(trajectory: Trajectory) -> dict[str, Tensor]:
    a, b = map(trajectory.mean_loss, trajectory.groups)
    return {"group A": a, "group B": b, "all examples": trajectory.losses.mean(1)}


def _extremes(name: str, values: Tensor) -> Series:
    """Keeps each block's lowest and highest value: every k-th step would hide an oscillation."""
    blocks = torch.arange(len(values)).tensor_split(min(MOST_POINTS // 2, len(values)))
    ends = {int(b[end]) for b in blocks for end in (values[b].argmin(), values[b].argmax())}
    return _series(name, sorted(ends), values)


def _close_up(run: Trajectory) -> list[Series]:
    energy = run.swings[:, torch.cat(run.groups)].square().sum(1)
    size = min(WINDOW, len(energy))
    start = run.burn_in + 1 + int(energy.unfold(0, size, 1).sum(1).argmax())
    steps = list(range(start, start + size))
    return [_series(name, steps, values) for name, values in _lines(run).items()]


def _series(name: str, steps: list[int], values: Tensor) -> Series:
    return Series(name=name, x=steps, y=[float(f"{value:.4g}") for value in values[steps]])


def _chart(title: str, caption: str, label: str, series: list[Series]) -> Report:
    chart = Chart(x_label="step", y_label=label, series=series)
    return Report(title=title, caption=caption, chart=chart)


def exhibit(name: str, members: Split, x: Tensor, class_names: list[str]) -> Exhibit:
    """Shows a group's examples, the strongest first."""
    labels = [class_names[y] for y in members.y.tolist()]
    commonest = Counter(labels).most_common(4)
    classes = ", ".join(f"{count} of class {label}" for label, count in commonest)
    indices = ", ".join(map(str, members.index[:SHOWN].tolist()))
    images = x.ndim == 4 and x.shape[1] in (1, 3) and 0 <= x.min() <= x.max() <= 1
    shown = zip(labels, x[:SHOWN] if images else [], strict=False)
    return Exhibit(
        title=name,
        caption=f"{len(members)} examples, with {classes}. The strongest are training examples "
        f"{indices}.",
        pictures=[picture(label, pixels, of_the_data=True) for label, pixels in shown],
    )
