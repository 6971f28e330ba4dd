from .api import (
    LearningSpec as LearningSpec,
    SearchSpec as SearchSpec,
    Spec as Spec,
    collect as collect,
    cores as cores,
    evaluate as evaluate,
    fork as fork,
    imitate as imitate,
    import_run as import_run,
    league as league,
    offline as offline,
    pbt as pbt,
    tournament as tournament,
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
from .exporting import export as export
from .search.job import SearchJob as SearchJob
from .training.job import TrainingJob as TrainingJob
