from typing import Annotated

from pydantic import Field

from harness import Assessment, Bound, DistributionThreat, Subject, lower_bound, upper_bound


class DeadInput(DistributionThreat, kind="dead_input"):
    """One of the first few inputs fails for everyone, and reads 0 from then on."""

    title = "A dead input"
    budget_label = "inputs at risk"
    formula = "accuracy without input j ≥ certified, for every j < budget"
    assumptions = ("Test examples are independent draws.",)

    budgets: list[Annotated[int, Field(ge=1)]] = Field([1, 2], min_length=1)

    def assess(self, subject: Subject) -> Assessment:
        trial, labels = subject.trial, subject.data.test.y
        count, hits = len(labels), []
        for dead in range(min(self.budgets[-1], trial.test[0].numel())):
            x = trial.test.flatten(1).clone()
            x[:, dead] = 0
            hits.append(int((trial.predict(subject.model, x.view_as(trial.test)) == labels).sum()))

        def bound(budget: int) -> Bound:
            least = min(hits[:budget])
            # Only the truly worst input's bound must hold, and that is no lower than this one.
            certified = float(lower_bound(least, count, trial.train.alpha))
            tail = 0.025 / budget  # the same examples chose the witness
            interval = (
                float(lower_bound(least, count, tail)),
                float(upper_bound(least, count, tail)),
            )
            return Bound(certified, least / count, interval, {"input": hits.index(least)})

        return Assessment("probabilistic", list(map(bound, self.budgets)), n_audited=count)
