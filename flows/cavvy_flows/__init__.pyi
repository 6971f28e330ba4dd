from .experiment_file import read_experiment as read_experiment
from .on_slurm import run_on_slurm as run_on_slurm
from .orchestration.experiments import run_experiment as run_experiment
from .orchestration.server import prefect_server as prefect_server
from .orchestration.tasks import (
    collect_task as collect_task,
    evaluate_task as evaluate_task,
    imitate_task as imitate_task,
    league_task as league_task,
    offline_task as offline_task,
    pbt_task as pbt_task,
    train_task as train_task,
    tune_task as tune_task,
)
