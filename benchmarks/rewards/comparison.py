"""Measures mossy and each peer's best setting on a task, and formats the results as Markdown."""

from collections.abc import Collection
from pathlib import Path
from statistics import fmean, geometric_mean

from joblib import Memory

from benchmarks.rewards.policies import PEERS, MossyPolicy
from benchmarks.rewards.task import Task, measure_regret

POLICY_LABELS = {"mossy": "mossy", "vw": "Best VW", "linucb": "Best LinUCB"}
HEADER = f"| Task | {' | '.join(POLICY_LABELS.values())} | mossy / best peer |\n" + "| --- " * 5 + "|"

Regrets = dict[str, float]
"""The mean regret over the seeds, by policy."""


def compare_policies(
    name: str, tasks_by_seed: dict[int, Task], policies: Collection[str], cache_directory: Path
) -> tuple[Regrets, dict[str, str]]:
    """Return the regrets of `policies` on the task `name`, and each peer's setting that is best in hindsight."""
    measure_cached = Memory(cache_directory, verbose=0).cache(_measure_peer, ignore=["task"])
    regrets, best_settings = {}, {}
    if "mossy" in policies:
        regrets["mossy"] = fmean(measure_regret(task, MossyPolicy(task, seed)) for seed, task in tasks_by_seed.items())
    for peer in filter(PEERS.__contains__, policies):
        regrets[peer], best_settings[peer] = min(
            (
                fmean(
                    measure_cached(name, seed, peer, setting, task.digest, task) for seed, task in tasks_by_seed.items()
                ),
                setting,
            )
            for setting in PEERS[peer]
        )
    return regrets, best_settings


def _measure_peer(name: str, seed: int, peer: str, setting: str, digest: str, task: Task) -> float:
    """The arguments before `task` are the cache key."""
    return measure_regret(task, PEERS[peer][setting](task, seed))


def format_row(name: str, regrets: Regrets) -> str:
    return _format_cells(name, regrets, _compute_ratio(regrets))


def format_summary(regrets_by_task: dict[str, Regrets]) -> str:
    """Return the table's last row and, if mossy and a peer ran, mossy's ratio to each peer and its worst task."""
    rows = list(regrets_by_task.values())
    means = {policy: geometric_mean(row[policy] for row in rows) for policy in rows[0]}
    ratios = {name: ratio for name, row in regrets_by_task.items() if (ratio := _compute_ratio(row)) is not None}
    summary = _format_cells("Geometric mean", means, geometric_mean(ratios.values()) if ratios else None)
    if not ratios:
        return summary
    peer_ratios = [f"{POLICY_LABELS[peer]} {means['mossy'] / means[peer]:.2f}" for peer in PEERS if peer in means]
    worst_task = max(ratios, key=ratios.__getitem__)
    return (
        f"{summary}\n\nGeometric mean of mossy's regret over each peer's: {', '.join(peer_ratios)}. "
        f"Worst task: {worst_task}, at {ratios[worst_task]:.2f} times its best peer."
    )


def _compute_ratio(regrets: Regrets) -> float | None:
    peer_regrets = [regrets[peer] for peer in PEERS if peer in regrets]
    return regrets["mossy"] / min(peer_regrets) if peer_regrets and "mossy" in regrets else None


def _format_cells(label: str, regrets: Regrets, ratio: float | None) -> str:
    cells = [f"{regrets[policy]:.3f}" if policy in regrets else "" for policy in POLICY_LABELS]
    return f"| {label} | {' | '.join(cells)} | {'' if ratio is None else f'{ratio:.2f}'} |"
