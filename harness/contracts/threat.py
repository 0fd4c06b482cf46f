"""What every threat model has. Each base class in `harness/audit/` fills in the rest."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, final

from pydantic import Field, field_validator

from harness.contracts.assessment import Assessment, Bound
from harness.contracts.checks import Checks
from harness.contracts.evaluation import Evaluation
from harness.contracts.kinds import Kind
from harness.contracts.method import Method, Procedure
from harness.contracts.splits import Splits
from harness.contracts.traits import Traits
from harness.contracts.trial import Trial
from harness.errors import InputError
from harness.results.records import Report, Role, ThreatDescription, Wording
from harness.results.row import Row

FLAGS, WORDS = Traits.__dataclass_fields__.keys(), Wording.model_fields.keys() - {"statement"}
DEFAULTS = vars(Traits()) | {
    name: field.default for name, field in Wording.model_fields.items() if not field.is_required()
}


class ThreatModel(Kind, family="threat model"):
    """What an adversary may change, and how a method's worst case is bracketed.

    A subclass sets any field of `Traits` or `Wording` as a class attribute.
    """

    # From its base class.
    evaluation: ClassVar[type[Evaluation[Any]]]
    checks: ClassVar[type[Checks[Any]]]

    # Threat models whose certificates hold under this one too, because its set lies within theirs.
    accepts_certificates_of: ClassVar[tuple[type["ThreatModel"], ...]] = ()

    budgets: list[Any] = Field(min_length=1)
    """The sizes of attack at which results are reported, in the threat model's own unit."""

    @field_validator("budgets")
    @classmethod
    def _in_order(cls, budgets: list[float]) -> list[float]:
        if len(set(budgets)) < len(budgets):
            raise InputError("a budget is listed twice. Remove one, and write 1000, not 1,000.")
        return sorted(budgets)

    @abstractmethod
    def explain(self, found: Assessment, position: int) -> str:
        """The row's message, if the bound at this position is beaten."""

    def ranking_bounds(self, found: Assessment) -> list[Bound]:
        """Those behind the figure that ranks a row. What it says of its audit is about them."""
        return found.bounds

    @abstractmethod
    def tally(self, found: Assessment, data: Splits) -> Assessment:
        """Gives it a bound per budget, and the figures that follow from those and its table."""

    def arrange(self, data: Splits) -> Splits:
        """Rearranges the data before any learning, for example to reserve some of it."""
        return data

    def check(self, data: Splits, has_features: bool) -> None:
        """Raise InputError if the threat makes no sense on this data."""

    def disclosed(self, data: Splits) -> Any:
        """What a method may know of the threat before it is fitted: `train.disclosed`."""
        return None

    def reports(self, sections: list[list[Row]]) -> list[Report]:
        """Builds the reports that need a whole suite, from its rows on each data set."""
        return []

    def wording(self) -> dict[str, Any]:
        """Overrides for the board's text, where that depends on the fields."""
        return {}

    @classmethod
    def usual_settings(cls, data: Splits) -> dict[str, Any]:
        """Its entry in the suite of `harness report`. An InputError says why it has none."""
        return {}

    @classmethod
    def check_suites(cls) -> list[dict[str, Any]]:
        """Small suites, without methods, for `harness check`. The smallest comes first."""
        return []

    def brute_force(self, trial: Trial) -> str:
        """Searches a check suite for a counterexample to the certificate, and describes any."""
        return ""

    @final
    @property
    def traits(self) -> Traits:
        return Traits(**self._attributes(FLAGS))

    def describe(self) -> ThreatDescription:
        words = {"statement": self.summary(), **self._attributes(WORDS), **self.wording()}
        return ThreatDescription(config=self.config(), budgets=self.budgets, **words)

    def admits(self, method: type[Method]) -> bool:
        takes = self.traits.takes
        return issubclass(method, takes) if takes else not issubclass(method, Procedure)

    def role_of(self, method: Method) -> Role:
        """The role that the method declares under this threat model, ignoring its bases."""
        claims = method.declaration.claims
        roles = {claims.get(each.kind) for each in (type(self), *self.accepts_certificates_of)}
        return "certifies" if "certifies" in roles else claims.get(self.kind, "baseline")

    def _attributes(self, names: Iterable[str]) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """A flag or a text that the class does not set reads as its default."""
            return DEFAULTS[name] if name in DEFAULTS else super().__getattr__(name)


# So that pydantic lets a subclass set these, and still refuses a misspelt one.
ThreatModel.__class_vars__.update(FLAGS, WORDS)


def blob_suites(threat: dict[str, Any], **sizes: Any) -> list[dict[str, Any]]:
    """Tiny suites for `harness check`: on points in a plane, and on small images."""
    datasets = ({"kind": "blobs", **sizes}, {"kind": "blobs", **sizes, "shape": [1, 8, 8]})
    audit = {"examples": 4, "queries": 200}
    return [{"dataset": dataset, "threat_model": threat, "audit": audit} for dataset in datasets]
