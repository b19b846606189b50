"""Summaries of numbers: scalars and their charts, histograms, and precision-recall curves."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary
from tensorboard.plugins.custom_scalar import layout_pb2
from tensorboard.plugins.pr_curve.plugin_data_pb2 import PrCurvePluginData

from clorch.utils.tensorboard._arrays import as_array, tensor_summary

_MOST_THRESHOLDS = 127


def scalar(tag: str, value: Any, new_style: bool = False, double_precision: bool = False) -> Summary:
    array = as_array(value)
    if array.size != 1:
        raise AssertionError(f"The scalar {tag!r} must have one element, but has the shape {list(array.shape)}")
    number = float(array.item())
    if new_style:
        return tensor_summary(tag, np.array(number, np.float64 if double_precision else np.float32), "scalars")
    return Summary(value=[Summary.Value(tag=tag, simple_value=number)])


def charts(layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> Summary:
    page = layout_pb2.Layout()
    for heading, entries in layout.items():
        category = page.category.add(title=heading)
        for title, (kind, tags) in entries.items():
            if kind != "Margin":
                category.chart.add(title=title, multiline={"tag": tags})
            elif len(tags) == 3:
                series = dict(zip(("value", "lower", "upper"), tags, strict=True))
                category.chart.add(title=title, margin={"series": [series]})
            else:
                raise AssertionError(f"A margin chart takes the tags of a value and its two bounds, not {tags}")
    return tensor_summary("custom_scalars__config__", np.array(page.SerializeToString(), object), "custom_scalars")


def geometric_bins() -> list[float]:
    """TensorFlow's edges: zero, and steps of a tenth from 1e-12 to 1e20 on either side."""
    growing = itertools.accumulate(itertools.repeat(1.1), float.__mul__, initial=1e-12)
    positive = list(itertools.takewhile(lambda edge: edge < 1e20, growing))
    return [*(-edge for edge in reversed(positive)), 0, *positive]


def histogram(tag: str, values: Any, bins: Any, max_bins: int | None) -> Summary:
    flat = as_array(values).astype(np.float64).reshape(-1)
    counts, edges = np.histogram(flat, bins)
    if not counts.any():
        raise ValueError(f"None of the {flat.size} values of the histogram {tag!r} lies in a bin")
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    first, last = np.flatnonzero(counts)[[0, -1]]
    # TensorBoard has only each bin's right edge, so an empty bin in front gives the left edge of the first.
    limits, counts = edges[first : last + 2], np.append(0, counts[first : last + 1])
    return counted_histogram(tag, flat.min(), flat.max(), flat.size, flat.sum(), flat.dot(flat), limits, counts)


def counted_histogram(
    tag: str, min: float, max: float, num: float, sum: float, sum_squares: float, limits: Any, counts: Any
) -> Summary:
    if len(limits) != len(counts):
        raise ValueError(f"Each bucket needs a limit and a count, but there are {len(limits)} and {len(counts)}")
    counted = HistogramProto(
        min=min, max=max, num=num, sum=sum, sum_squares=sum_squares, bucket_limit=limits, bucket=counts
    )
    return Summary(value=[Summary.Value(tag=tag, histo=counted)])


def pr_curve(tag: str, labels: Any, predictions: Any, num_thresholds: int, weights: Any) -> Summary:
    count = min(num_thresholds, _MOST_THRESHOLDS)
    truth, weights = as_array(labels).astype(np.float64), 1.0 if weights is None else as_array(weights)
    levels = np.floor(as_array(predictions) * (count - 1)).astype(np.int64)

    def reaching_each_threshold(chosen: Any) -> Any:
        at_level, _ = np.histogram(levels, count, (0, count - 1), weights=chosen * weights)
        return np.cumsum(at_level[::-1])[::-1]

    hits, false_alarms = reaching_each_threshold(truth), reaching_each_threshold(1 - truth)
    precision, recall = hits / np.maximum(hits + false_alarms, 1e-7), hits / max(hits[0], 1e-7)
    rows = (hits, false_alarms, false_alarms[0] - false_alarms, hits[0] - hits, precision, recall)
    return counted_pr_curve(tag, rows, count)


def counted_pr_curve(tag: str, rows: Sequence[Any], num_thresholds: int) -> Summary:
    table = np.stack([row if isinstance(row, list | tuple) else as_array(row) for row in rows]).astype(np.float32)
    settings = PrCurvePluginData(num_thresholds=min(num_thresholds, _MOST_THRESHOLDS))
    return tensor_summary(tag, table, "pr_curves", settings.SerializeToString())
