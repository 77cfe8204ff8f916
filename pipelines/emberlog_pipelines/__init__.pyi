# The names that `emberlog` exports from this package.

from .api.lookups import Lookup as Lookup
from .api.records import origin as origin
from .api.validators import AwaitingValidator as AwaitingValidator
from .api.validators import ColumnValidator as ColumnValidator
from .api.validators import Feed as Feed
from .api.validators import FrameValidator as FrameValidator
from .api.validators import KeyedValidator as KeyedValidator
from .api.validators import ReservingValidator as ReservingValidator
from .api.validators import Validator as Validator
from .api.verdicts import PASS as PASS
from .api.verdicts import Verdict as Verdict
from .api.verdicts import fail as fail
from .api.verdicts import hold as hold
from .api.verdicts import passing as passing
from .api.verdicts import warn as warn
from .api.windows import Window as Window
from .app import App as App
from .contracts.validator import Contract as Contract
from .quality.validator import ExpectationValidator as ExpectationValidator
from .state.pools import Table as Table
