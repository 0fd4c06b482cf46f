"""The public names. `__init__.py` reads this file, and imports each on first use."""

from .api import (
    compare as compare,
    load_results as load_results,
    report as report,
    run_suite as run_suite,
)
from .audit.attack_plugins import (
    BudgetTarget as BudgetTarget,
    strongest_witness as strongest_witness,
)
from .audit.bound_threat import ProcedureThreat as ProcedureThreat
from .audit.per_distribution.counts import GroupCounts as GroupCounts
from .audit.per_distribution.coverage import Match as Match
from .audit.per_distribution.threat import (
    DistributionThreat as DistributionThreat,
    Subject as Subject,
)
from .audit.per_example.adversary import (
    Adversary as Adversary,
    Attempts as Attempts,
    Stride as Stride,
    Target as Target,
)
from .audit.per_example.threat import RadiusThreat as RadiusThreat
from .audit.per_example.training_sets import TrainingSets as TrainingSets
from .audit.uses import fitted_elsewhere as fitted_elsewhere, uses_of as uses_of
from .audit.verdict import FALSE_ACCUSATION as FALSE_ACCUSATION
from .contracts.assessment import Assessment as Assessment, Bound as Bound
from .contracts.attack import Attack as Attack
from .contracts.cells import Cells as Cells, around as around
from .contracts.evaluation import AuditLimits as AuditLimits
from .contracts.given import Given as Given
from .contracts.kinds import (
    ByName as ByName,
    Declared as Declared,
    Kind as Kind,
    NamedKeys as NamedKeys,
)
from .contracts.method import (
    ABSTAIN as ABSTAIN,
    Certificate as Certificate,
    Data as Data,
    Inputs as Inputs,
    Method as Method,
    Model as Model,
    Procedure as Procedure,
    Task as Task,
    register as register,
)
from .contracts.population import Population as Population
from .contracts.splits import Split as Split, Splits as Splits, as_float as as_float
from .contracts.threat import ThreatModel as ThreatModel, blob_suites as blob_suites
from .contracts.trial import ContractError as ContractError, Trial as Trial
from .data.dataset import DataPath as DataPath, Dataset as Dataset, Generated as Generated
from .data.hub_files import HubModel as HubModel, HubName as HubName
from .errors import (
    InputError as InputError,
    RequirementError as RequirementError,
    suggest as suggest,
)
from .networks import Backbone as Backbone, Network as Network, Training as Training
from .networks.augmentation import domainbed_views as domainbed_views
from .networks.outputs import class_order as class_order
from .networks.training import in_training as in_training, train_loop as train_loop
from .results.pictures import picture as picture
from .results.records import (
    Chart as Chart,
    Exhibit as Exhibit,
    Figure as Figure,
    Report as Report,
    Series as Series,
    Utility as Utility,
    format_settings as format_settings,
)
from .results.row import Row as Row
from .submitting.conformance import check_plugin as check_plugin
from .utils.cache import Latest as Latest, seed_from as seed_from
from .utils.hardware import MOST_DRAWN as MOST_DRAWN
from .utils.intervals import (
    clopper_pearson as clopper_pearson,
    lower_bound as lower_bound,
    upper_bound as upper_bound,
)
from .utils.mapped import map_rows as map_rows, row_blocks as row_blocks
from .utils.names import plain as plain
from .utils.progress import track as track
from .utils.row_hashes import row_hashes as row_hashes
