from .api import (
    check_env as check_env,
    collect as collect,
    evaluate as evaluate,
    imitate as imitate,
    import_run as import_run,
    list_plugins as list_plugins,
    load as load,
    pbt as pbt,
    resume as resume,
    train as train,
    tune as tune,
)
from .datasets import (
    dataset as dataset,
    delete_dataset as delete_dataset,
    import_dataset as import_dataset,
    measure_dataset as measure_dataset,
    merge_datasets as merge_datasets,
)
from .deleting import delete as delete
from .demands import Demand as Demand, Grant as Grant, Machine as Machine, cores as cores
from .dispatch import Cluster as Cluster, Enlisted as Enlisted, Submission as Submission
from .experiments import (
    load_experiment as load_experiment,
    run_stage as run_stage,
    save_experiment as save_experiment,
    stage_results as stage_results,
    workspace_folder as workspace_folder,
)
from .exporting import export as export
from .kinds import JOBS as JOBS, find_job as find_job, job_names as job_names
from .listing import find_pages as find_pages
from .schema import experiment_schema as experiment_schema
from .shielding import Shield as Shield, shield_process as shield_process, shielded as shielded
from .signals import (
    STOPS as STOPS,
    deferred_signals as deferred_signals,
    interruptible as interruptible,
)
from .specs import (
    EvaluateSpec as EvaluateSpec,
    Spec as Spec,
    TrainSpec as TrainSpec,
    TuneSpec as TuneSpec,
)
from .stage_data import Stage as Stage
from .stage_processes import Ending as Ending
from .stages import Experiment as Experiment, plan_experiment as plan_experiment
from .supervision import supervise as supervise
from .workspaces import copy_workspace as copy_workspace
