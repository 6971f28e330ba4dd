from .agent import (
    Agent as Agent,
    AgentSettings as AgentSettings,
    Diagnostics as Diagnostics,
)
from .buffer import (
    Batch as Batch,
    Buffer as Buffer,
    ReplayBuffer as ReplayBuffer,
    RolloutBuffer as RolloutBuffer,
)
from .callback import (
    Callback as Callback,
    CallbackMember as CallbackMember,
    CallbackRun as CallbackRun,
)
from .component import (
    Component as Component,
    Context as Context,
    Outputs as Outputs,
    Progress as Progress,
    Values as Values,
    View as View,
)
from .connector import (
    Connector as Connector,
    Environments as Environments,
    Outcome as Outcome,
    decode_video as decode_video,
    new_path as new_path,
)
from .explorer import Explorer as Explorer
from .imitation import (
    ImitationMethod as ImitationMethod,
    IterationResult as IterationResult,
    Tutor as Tutor,
)
from .job import Job as Job
from .matchmaker import Candidate as Candidate, Matchmaker as Matchmaker
from .metric import MetricProcessor as MetricProcessor
from .network import Network as Network
from .population import Population as Population
from .ranges import Range as Range
from .records.demonstrations import Demonstrations as Demonstrations
from .records.episode import (
    NEW_LIFE as NEW_LIFE,
    Dataset as Dataset,
    Episode as Episode,
    Origin as Origin,
)
from .records.sources import (
    DatasetSource as DatasetSource,
    MemberSource as MemberSource,
    Moments as Moments,
    PolicySource as PolicySource,
    Preset as Preset,
    RunSource as RunSource,
    StartSource as StartSource,
    StartWeights as StartWeights,
)
from .records.step_sampler import StepSampler as StepSampler
from .records.steps import PolicyInput as PolicyInput, PolicyOutput as PolicyOutput, Steps as Steps
from .records.targets import Query as Query, Target as Target
from .reward import RewardEncoder as RewardEncoder, RewardSource as RewardSource
from .sampler import Pool as Pool, Sampler as Sampler
from .settings import (
    Added as Added,
    Function as Function,
    Schedule as Schedule,
    Settings as Settings,
    part as part,
    per_member as per_member,
    structural as structural,
)
from .solo import Experience as Experience, SoloAgent as SoloAgent, SoloExplorer as SoloExplorer
from .strategy import Move as Move, Standing as Standing, Strategy as Strategy
from .tap import RewardTap as RewardTap
from .team import Cast as Cast, TeamEnv as TeamEnv
from .tracker import (
    TrackedPoint as TrackedPoint,
    TrackedResult as TrackedResult,
    TrackedRun as TrackedRun,
    Tracker as Tracker,
)
