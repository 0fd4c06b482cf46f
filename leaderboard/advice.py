"""A report's findings, and what to do next, as sentences."""

from harness.leaderboard.figures import Answer, Share, Subgroup

FEW = 100  # examples of a group
WIDE = 0.1  # an interval
LARGE = 0.1  # a fall in accuracy
MOST_NAMED = 3


def percent(value: float | None) -> str:
    return "–" if value is None else f"{value:.1%}"


def ends(interval: tuple[float, float] | None) -> str:
    return f"{100 * interval[0]:.1f} to {interval[1]:.1%}" if interval else ""


def _said(share: Share) -> str:
    return f"{percent(share.value)} ({ends(share.interval)})"


def summarise(answer: Answer) -> list[str]:
    lines, target = [f"{answer.model} on {answer.data}"], answer.target
    if answer.accuracy.value is not None:
        lines.append(f"Accuracy: {_said(answer.accuracy)}, on {answer.accuracy.n:,} examples.")
    part, worst = _weakest(answer)
    if worst.name is not None:
        lines.append(
            f"Worst {part}: {worst.name}, {_said(worst)}. "
            f"Every {part} is certified at {percent(worst.certified)} or more."
        )
    if target.name:
        estimate = f"no estimate, as {target.message}"
        estimate = estimate if target.value is None else f"estimated {_said(target)}"
        lines.append(f"On {target.name}: {estimate}. Certified: {percent(target.certified)}.")
    if threat := answer.threats.get(answer.worst_threat or ""):
        lines.append(
            f"Hurts most: {threat.title}. Accuracy falls from {percent(threat.clean.value)} to "
            f"{percent(threat.attacked)}, on {threat.clean.n:,} examples, when {threat.meaning}."
        )
    return lines


def advise(answer: Answer) -> list[str]:
    """The most urgent first."""
    advice, accuracy, target = [], answer.accuracy, answer.target
    moved = ", ".join(list(target.columns)[:MOST_NAMED])
    check = f" First check what changed in {moved}." if moved else ""
    if target.too_far:
        advice.append(f"Label a sample of {target.name} before you rely on the model there.{check}")
    elif (
        target.interval
        and accuracy.interval
        and target.interval[0] < accuracy.interval[0] - WIDE / 2
    ):
        advice.append(
            f"Accuracy on {target.name} may be as low as {percent(target.interval[0])}. Label a "
            f"sample of it to find out.{check}"
        )
    sizes = [each.n or 0 for each in answer.classes.values()]
    if accuracy.interval and accuracy.interval[0] <= max(sizes) / sum(sizes):
        advice.append(
            "The model is not clearly better than always giving the commonest class. Check its "
            "inputs, their scaling and the order of its classes."
        )
    part, worst = _weakest(answer)
    if worst.interval and accuracy.value and worst.interval[1] < accuracy.value:
        advice.append(
            f"Improve the {part} {worst.name}: train on more of it, or give it more weight."
        )
    if few := [name for name, group in answer.groups.items() if (group.n or 0) < FEW]:
        more = f" and {len(few) - MOST_NAMED} more" if few[MOST_NAMED:] else ""
        advice.append(
            f"Get more test examples of each small {part}: {', '.join(few[:MOST_NAMED])}{more}. "
            f"With under {FEW}, little can be certified."
        )
    elif accuracy.interval and accuracy.interval[1] - accuracy.interval[0] > WIDE:
        advice.append("Get more test examples: the intervals are too wide to decide much.")
    threat = answer.threats.get(answer.worst_threat or "")
    if threat and threat.weakest and (threat.clean.value or 0) - (threat.attacked or 0) > LARGE:
        advice.append(
            f"If someone can make the changes of the threat '{threat.title}', defend against them. "
            f"Look first at {', '.join(threat.weakest[:MOST_NAMED])}."
        )
    if not answer.groups:
        advice.append("Name a column of groups with --group, to see whom the model fails.")
    if not target.name:
        advice.append(
            "Give recent data without labels as --target, to estimate the accuracy there."
        )
    return advice or ["Nothing stands out. Use --require to fail a release that is worse."]


def _weakest(answer: Answer) -> tuple[str, Subgroup]:
    if not answer.groups:
        return "class", answer.worst_class
    return f"{answer.grouped_by} group".strip(), answer.worst_group
