"""Trains DQN and PPO on CartPole, saves each algorithm, and trains on in a fresh one."""

import json

import gymnasium as gym
import numpy as np
import torch
from tianshou.algorithm import DQN, PPO
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams, OnPolicyTrainerParams
from tianshou.utils.net.common import Net
from tianshou.utils.net.discrete import DiscreteActor, DiscreteCritic

SCHEDULE = {"max_epochs": 1, "epoch_num_steps": 128, "batch_size": 32, "verbose": False, "show_progress": False}


def make_collector(algorithm):
    environments = DummyVectorEnv([lambda: gym.make("CartPole-v1")] * 2)
    environments.seed(0)
    return Collector(algorithm, environments, VectorReplayBuffer(512, 2), exploration_noise=True)


def make_dqn():
    model = Net(state_shape=4, action_shape=2, hidden_sizes=[16, 16])
    policy = DiscreteQLearningPolicy(model=model, action_space=gym.spaces.Discrete(2), eps_training=0.3)
    algorithm = DQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-3), n_step_return_horizon=3, target_update_freq=4)
    return algorithm, OffPolicyTrainerParams(
        training_collector=make_collector(algorithm),
        collection_step_num_env_steps=16,
        update_step_num_gradient_steps_per_sample=0.125,
        **SCHEDULE,
    )


def make_ppo():
    actor = DiscreteActor(preprocess_net=Net(state_shape=4, hidden_sizes=[16]), action_shape=2)
    critic = DiscreteCritic(preprocess_net=Net(state_shape=4, hidden_sizes=[16]))
    policy = ProbabilisticActorPolicy(
        actor=actor, dist_fn=torch.distributions.Categorical, action_space=gym.spaces.Discrete(2), action_scaling=False
    )
    algorithm = PPO(policy=policy, critic=critic, optim=AdamOptimizerFactory(lr=1e-3), max_grad_norm=0.5)
    return algorithm, OnPolicyTrainerParams(
        training_collector=make_collector(algorithm),
        collection_step_num_env_steps=64,
        update_step_num_repetitions=2,
        **SCHEDULE,
    )


def train(make, resume):
    algorithm, schedule = make()
    if resume:
        algorithm.load_state_dict(torch.load("algorithm.pt"))
    outcome = algorithm.run_training(schedule)
    torch.save(algorithm.state_dict(), "algorithm.pt")
    return {
        "steps": int(outcome.train_step),
        "episodes": int(outcome.train_episode),
        "parameters": [[p.norm().item(), p.sum().item()] for p in algorithm.parameters()],
    }


np.random.seed(0)
torch.manual_seed(0)
makers = {"dqn": make_dqn, "ppo": make_ppo}
print(json.dumps({name: [train(make, resume=False), train(make, resume=True)] for name, make in makers.items()}))
