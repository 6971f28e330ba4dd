from .api import fit as fit, loop as loop
from .asking import (
    open_queries as open_queries,
    reward_runs as reward_runs,
    sample_queries as sample_queries,
    sampler_names as sampler_names,
    waiting_loops as waiting_loops,
)
from .clips import Clip as Clip, clip as clip
from .environments import (
    KnownEnvironment as KnownEnvironment,
    add_environment as add_environment,
    known_environments as known_environments,
    remove_environment as remove_environment,
)
from .exchange import (
    export_records as export_records,
    import_records as import_records,
    to_text as to_text,
)
from .ledger import give as give, records as records, undo as undo
from .model import RewardModel as RewardModel, RewardSettings as RewardSettings
from .session_process import Moment as Moment
from .sessions import Session as Session, open_session as open_session
from .translators import (
    KINDS as KINDS,
    Feedback as Feedback,
    Target as Target,
    rater_name as rater_name,
)
