"""The summaries that describe a run's hyperparameters, which training frameworks write themselves."""

from __future__ import annotations

from typing import Any

from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams import api_pb2, metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData, SessionEndInfo, SessionStartInfo

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch.utils.tensorboard._arrays import as_array

__all__ = ["hparams"]


def hparams(
    hparam_dict: dict[str, Any] | None = None,
    metric_dict: dict[str, Any] | None = None,
    hparam_domain_discrete: dict[str, list[Any]] | None = None,
) -> tuple[Summary, Summary, Summary]:
    """The experiment, the start of its session and the end."""
    domains = hparam_domain_discrete or {}
    if not (isinstance(hparam_dict, dict) and isinstance(metric_dict, dict) and isinstance(domains, dict)):
        raise TypeError("The hyperparameters, their domains and the metrics must each be a dict")
    for name, domain in domains.items():
        kind = type(hparam_dict.get(name))
        if not isinstance(domain, list) or not all(isinstance(choice, kind) for choice in domain):
            raise TypeError(f"The domain of {name!r} must be a list of values of the type that hparam_dict has for it")
    experiment = api_pb2.Experiment(metric_infos=[{"name": {"tag": tag}} for tag in metric_dict])
    start = SessionStartInfo()
    for name, setting in hparam_dict.items():
        if setting is None:
            continue
        if isinstance(setting, str):
            start.hparams[name].string_value, data_type = setting, api_pb2.DATA_TYPE_STRING
        elif isinstance(setting, int | float | Tensor):
            start.hparams[name].number_value, data_type = as_array(setting).flat[0].item(), api_pb2.DATA_TYPE_FLOAT64
        else:
            raise ValueError(f"The hyperparameter {name!r} is a {type(setting).__name__}, not a number or a string")
        described = experiment.hparam_infos.add(name=name, type=data_type)
        for choice in domains.get(name, ()):
            described.domain_discrete.append(choice if isinstance(choice, str) else float(choice))
    return (
        _summary(metadata.EXPERIMENT_TAG, experiment=experiment),
        _summary(metadata.SESSION_START_INFO_TAG, session_start_info=start),
        _summary(metadata.SESSION_END_INFO_TAG, session_end_info=SessionEndInfo(status=api_pb2.STATUS_SUCCESS)),
    )


def _summary(tag: str, **content: Any) -> Summary:
    described = metadata.create_summary_metadata(HParamsPluginData(**content))
    return Summary(value=[Summary.Value(tag=tag, metadata=described)])


__getattr__ = missing_names(__name__)
