from .a2c import A2C as A2C
from .actor_critic import ActorCritic as ActorCritic
from .crossq import CrossQ as CrossQ
from .dqn import DQN as DQN, VanillaDQN as VanillaDQN
from .iql import IQL as IQL
from .mappo import MAPPO as MAPPO
from .mat import MAT as MAT
from .off_policy import OffPolicy as OffPolicy, ReplayBufferSamples as ReplayBufferSamples
from .on_policy import (
    OnPolicy as OnPolicy,
    RolloutBufferSamples as RolloutBufferSamples,
    generalized_advantage as generalized_advantage,
)
from .ppo import PPO as PPO
from .pqn import PQN as PQN
from .q_critics import QActorCritic as QActorCritic
from .qmix import QMIX as QMIX
from .qrdqn import QRDQN as QRDQN
from .quantiles import quantile_huber_loss as quantile_huber_loss
from .sac import SAC as SAC
from .td3 import DDPG as DDPG, TD3 as TD3
from .td3bc import TD3BC as TD3BC
from .tqc import TQC as TQC
from .vdn import VDN as VDN
