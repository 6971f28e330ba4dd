from .hindsight import Hindsight as Hindsight
from .prioritized import Prioritized as Prioritized
from .replay import Replay as Replay
from .rollout import Rollout as Rollout
