"""Trains PPO, DQN and SAC on the classic control tasks, saves each agent, loads it and trains on."""

import json

import numpy as np
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_util import make_vec_env

REPLAY = {"learning_starts": 32, "batch_size": 16, "buffer_size": 500, "train_freq": 8}
AGENTS = [
    (PPO, "CartPole-v1", {"n_steps": 32, "batch_size": 32, "n_epochs": 2}),
    (DQN, "CartPole-v1", REPLAY | {"target_update_interval": 16}),
    (SAC, "Pendulum-v1", REPLAY),
]


def summary(agent):
    logged = {name: float(value) for name, value in agent.logger.name_to_value.items() if name.startswith("train/")}
    return logged | {"steps": agent.num_timesteps, "norms": [p.norm().item() for p in agent.policy.parameters()]}


results = {}
for kind, task, options in AGENTS:
    network = {"net_arch": [16, 16]}
    agent = kind("MlpPolicy", make_vec_env(task, 2, seed=0), policy_kwargs=network, seed=0, device="cpu", **options)
    first = summary(agent.learn(128))
    agent.save("agent")
    resumed = kind.load("agent", make_vec_env(task, 2, seed=1), device="cpu")
    if kind is not PPO:
        agent.save_replay_buffer("replay")
        resumed.load_replay_buffer("replay")
    resumed.learn(128, reset_num_timesteps=False)
    observations = np.random.default_rng(0).normal(size=(4, *resumed.observation_space.shape))
    actions, _ = resumed.predict(observations.astype(np.float32), deterministic=True)
    results[kind.__name__] = {"first": first, "resumed": summary(resumed), "actions": actions.tolist()}
print(json.dumps(results))
