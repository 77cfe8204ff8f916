"""What validators are written with. Spark's workers load it, so it leaves out the clients that an App needs."""

from emberlog_pipelines.api.lookups import Lookup as Lookup
from emberlog_pipelines.api.records import origin as origin
from emberlog_pipelines.api.validators import ColumnValidator as ColumnValidator
from emberlog_pipelines.api.validators import Feed as Feed
from emberlog_pipelines.api.validators import FrameValidator as FrameValidator
from emberlog_pipelines.api.validators import KeyedValidator as KeyedValidator
from emberlog_pipelines.api.validators import ReservingValidator as ReservingValidator
from emberlog_pipelines.api.validators import Validator as Validator
from emberlog_pipelines.api.verdicts import PASS as PASS
from emberlog_pipelines.api.verdicts import Verdict as Verdict
from emberlog_pipelines.api.verdicts import fail as fail
from emberlog_pipelines.api.verdicts import warn as warn
from emberlog_pipelines.state.pools import Table as Table
