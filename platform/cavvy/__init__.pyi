from . import (
    contracts as contracts,
    feedback as feedback,
    jobs as jobs,
    results as results,
    spaces as spaces,
    stacked as stacked,
    testing as testing,
)
from .contracts.records.point import Point as Point
from .errors import (
    CavvyError as CavvyError,
    InputError as InputError,
    Interrupted as Interrupted,
    RunError as RunError,
)
from .jobs import (
    collect as collect,
    dataset as dataset,
    evaluate as evaluate,
    export as export,
    fork as fork,
    imitate as imitate,
    import_dataset as import_dataset,
    import_run as import_run,
    league as league,
    offline as offline,
    pbt as pbt,
    tournament as tournament,
    train as train,
    tune as tune,
)
from .policies.loading import load as load
from .registry.hooks import (
    Plugin as Plugin,
    RunInfo as RunInfo,
    hookimpl as hookimpl,
)
from .runs.deleting import delete as delete
from .runs.launching import run_job as run_job
from .runs.resuming import resume as resume
from .tracking.syncing import sync as sync
