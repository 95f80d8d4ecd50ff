"""The charts of the docs, written again by each run."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.measure import CHARTS

matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "axes.spines.top": False})
matplotlib.rcParams.update({"axes.spines.right": False})


def save(figure: Any, name: str) -> None:
    CHARTS.mkdir(exist_ok=True)
    figure.savefig(CHARTS / f"{name}.svg", bbox_inches="tight", metadata={"Date": None, "Creator": None})


def shares(by_measure: Mapping[str, float]) -> None:
    figure = Figure(figsize=(6, 2.6))
    axes = figure.subplots()
    axes.bar_label(axes.barh([label.rsplit(",", 1)[0] for label in by_measure], list(by_measure.values())), fmt=" %.2f")
    axes.axvline(1, color="grey", linestyle="--")
    axes.invert_yaxis()
    axes.set_xlabel("lambda-jobs as a share of the best peer (less is better)")
    save(figure, "peers")


def waits(by_mode: Mapping[str, Mapping[str, float]], tenants: Sequence[str]) -> None:
    figure = Figure(figsize=(7, 2.8))
    axes = figure.subplots()
    for shift, (mode, wait) in zip((-0.2, 0.2), by_mode.items(), strict=True):
        bars = axes.bar([n + shift for n in range(len(tenants))], [wait[t] for t in tenants], 0.4, label=mode)
        axes.bar_label(bars, fmt="{:,.0f}")
    axes.set_xticks(range(len(tenants)), tenants)
    axes.set_yscale("log")
    axes.set_ylabel("median place in the order of starts")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1.05), ncols=2, frameon=False)
    save(figure, "fairness")
