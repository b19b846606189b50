"""Tensors, modules and clorch's figures as HTML. Their plain text stays as it is."""

from __future__ import annotations

import contextlib
import functools
import html
import itertools
import linecache
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from clorch import kernel_cache, nn
from clorch._core.support import markup
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host
from clorch._tools.explain import SHOWN_SITES, Explanation
from clorch._tools.notebook.cells import place
from clorch.nn._summary import count_elements, readable_size

# Statistics read every element, so a larger tensor gets none. A smaller one than the least can be read at a glance.
_LEAST_DESCRIBED, _MOST_DESCRIBED = 32, 1 << 22
_BARS, _BINS = "▁▂▃▄▅▆▇█", 16
_MOST_UNFOLDED_MODULES = 32
_CODE_STYLE = "display: inline; margin: 0; white-space: pre-wrap; word-break: normal; font: 13px/1.4 monospace"
_LISTING_CHILDREN = (nn.Module.__repr__, nn.ModuleList.__repr__)
_OTHER_FORMS = ("mimebundle", "markdown", "svg", "png", "jpeg", "latex")


@contextlib.contextmanager
def showing_html(shell: Any) -> Iterator[None]:
    formatter = shell.display_formatter.formatters["text/html"]
    forms: dict[type, Callable[[Any], str | None]] = {
        Tensor: functools.partial(_unless_customized, _tensor),
        nn.Module: functools.partial(_unless_customized, _model),
        Explanation: functools.partial(_explanation, shell),
        kernel_cache.Stats: _cache_figures,
    }
    for kind, form in forms.items():
        formatter.for_type(kind, form)
    yield
    for kind in forms:
        formatter.pop(kind, None)


def _unless_customized(form: Callable[[Any, str], str | None], subject: Any) -> str | None:
    """IPython prefers a registered formatter to a subclass's own methods."""
    if hasattr(type(subject), "_repr_html_"):
        own: str | None = subject._repr_html_()
        return own
    if any(hasattr(type(subject), f"_repr_{name}_") for name in _OTHER_FORMS):
        return None
    try:
        text = repr(subject)
    except Exception:  # The formatter of plain text has reported it.
        return None
    return form(subject, text)


def _line(text: str, note: str = "") -> str:
    faint = f'<span style="opacity: 0.65">{html.escape(note)}</span>' if note else ""
    return f'<pre style="{_CODE_STYLE}">{html.escape(text)}{faint}</pre>'


def _tensor(tensor: Tensor, text: str) -> str | None:
    if nn.parameter.is_lazy(tensor) or tensor.ndim == 0:
        return None
    facts = [f"{tensor.dtype} {list(tensor.shape)}".removeprefix("torch."), readable_size(tensor.nbytes)]
    if _LEAST_DESCRIBED <= tensor.numel() <= _MOST_DESCRIBED and not (tensor.is_meta or tensor.is_complex()):
        facts += _statistics(np.asarray(on_host(tensor)))
    return _line(f"{text}\n", " · ".join(facts))


def _statistics(elements: np.ndarray[Any, Any]) -> list[str]:
    if elements.dtype == bool:
        return [f"{np.count_nonzero(elements):,} true"]
    numbers = elements.astype(np.float64).ravel()
    faults = {"NaN": np.count_nonzero(np.isnan(numbers)), "infinite": np.count_nonzero(np.isinf(numbers))}
    facts = [f"{count:,} {name}" for name, count in faults.items() if count]
    finite = numbers[np.isfinite(numbers)]
    if not finite.size:
        return facts
    least, most = finite.min(), finite.max()
    if least == most:
        return [*facts, f"{'otherwise' if facts else 'all'} {least:.4g}"]
    scale = max(-least, most)  # Sums and differences of large doubles would overflow.
    scaled = finite / scale
    spread = [f"{least:.4g} {_histogram(scaled)} {most:.4g}", f"mean {scaled.mean() * scale:.4g}"]
    return [*facts, *spread, f"std {float(scaled.std(ddof=1)) * float(scale):.4g}"]


def _histogram(numbers: np.ndarray[Any, Any]) -> str:
    counts = np.histogram(numbers - numbers.min(), _BINS)[0]
    return "".join(_BARS[height] for height in np.ceil(counts / counts.max() * (len(_BARS) - 1)).astype(int))


def _model(model: nn.Module, text: str) -> str:
    return _module(model, text, "", is_open=True, unfolds=len(list(model.modules())) <= _MOST_UNFOLDED_MODULES)


def _module(module: nn.Module | None, text: str, label: str, *, is_open: bool, unfolds: bool) -> str:
    """`text` is the module's `repr`, which is shown as it is unless it lists the children in the usual way."""
    note = "" if module is None else _parameter_counts(module)
    if not (module is not None and module._modules and type(module).__repr__ in _LISTING_CHILDREN):
        return f"<div>{_line(label + text, note)}</div>"
    settings = module.extra_repr()
    heading = _line(label + module._get_name() + (f"({settings})" if settings else ""), note)
    children = "".join(_module(*child, is_open=unfolds, unfolds=unfolds) for child in _children(module))
    return (
        f'<details{" open" * is_open}><summary style="cursor: pointer; display: list-item">{heading}</summary>'
        f'<div style="margin-left: 2em">{children}</div></details>'
    )


def _children(module: nn.Module) -> Iterator[tuple[nn.Module | None, str, str]]:
    """Each child with its text and label. As in the plain text, a list shows a run of like children once."""
    children = [(child, repr(child), name) for name, child in module._modules.items()]
    is_list = isinstance(module, nn.ModuleList)
    for _, run in itertools.groupby(children, lambda entry: entry[1] if is_list else entry[2]):
        (child, text, name), *rest = run
        yield child, text, f"({name}-{rest[-1][2]}): {len(rest) + 1} x " if rest else f"({name}): "


def _parameter_counts(module: nn.Module) -> str:
    parameters = list(module.parameters())
    total, frozen = count_elements(parameters), count_elements([each for each in parameters if not each.requires_grad])
    note = "" if not frozen else ", frozen" if frozen == total else f", {frozen:,} frozen"
    return f"  {total:,} parameter{'s' * (total > 1)}{note}" if total else ""


def _explanation(shell: Any, explanation: Explanation) -> str | None:
    rows = []
    for site in explanation.sites[:SHOWN_SITES]:
        source = linecache.getline(site.file, site.line).strip()
        where = place(shell, site.file, site.line) or (f"{site.file}:{site.line}" if source else site.file)
        reasons = [f"{count} compiled for: {reason}" for reason, count in site.reasons.items()]
        story = "\n    ".join(filter(None, [f"{where}: {site.cause}", source, *reasons]))
        counts = [f"{count:,.0f}" for count in (site.cuts, site.ops / site.cuts, site.compiled_runs)]
        seconds = [f"{each:.3f} s" for each in (site.run_seconds, site.compile_seconds)]
        rows.append([story, *counts, *seconds])
    headings = ["Where and why work ran", "Times", "Ops each", "Compiled runs", "Running", "Compiling"]
    rest = len(explanation.sites) - len(rows)
    return markup.table(headings, rows, 1, [f"And {rest} cheaper lines."] * (rest > 0)) if rows else None


def _cache_figures(stats: kernel_cache.Stats) -> str:
    figures = {
        "Programs": f"{stats.count:,}",
        "Size": readable_size(stats.bytes),
        "Hits": f"{stats.hits:,}",
        "Misses": f"{stats.misses:,}",
        "Hit rate": f"{stats.hit_rate:.1%}",
        "Compiling": f"{stats.compile_seconds:.2f} s",
    }
    return markup.table(list(figures), [list(figures.values())], 0)
