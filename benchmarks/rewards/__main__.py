"""Regret by type of reward, beside Vowpal Wabbit and LinUCB: `python -m benchmarks.rewards --data DIRECTORY [TASK]...`.

Regret is expected regret over that of a uniform policy. Each peer has its best setting for the task, in hindsight.
The peers' results are cached by task data and setting, so delete the cache after changing a peer's code.
"""

import argparse
import sys
import time
from pathlib import Path

from platformdirs import user_cache_path

from benchmarks.rewards.comparison import HEADER, POLICY_LABELS, compare_policies, format_row, format_summary
from benchmarks.rewards.generators import TASKS, generate_task


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", choices=TASKS, metavar="TASK", help=f"by default, all: {', '.join(TASKS)}")
    parser.add_argument("--data", type=Path, required=True, help="the directory with tables/ and banking77/")
    parser.add_argument("--policies", default=",".join(POLICY_LABELS), help="by default, %(default)s")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="multiplies each task's round count")
    parser.add_argument(
        "--cache", type=Path, default=user_cache_path("mossy") / "rewards", help="by default, %(default)s"
    )
    options = parser.parse_args(arguments)
    if not POLICY_LABELS.keys() >= set(policies := options.policies.split(",")):
        parser.error(f"--policies must be among {','.join(POLICY_LABELS)}, got {options.policies}")

    print(HEADER)
    seeds, regrets_by_task = range(options.first_seed, options.first_seed + options.seeds), {}
    for name in options.tasks or TASKS:
        start = time.process_time()
        tasks_by_seed = {seed: generate_task(name, options.data, seed, options.scale) for seed in seeds}
        regrets_by_task[name], best_settings = compare_policies(name, tasks_by_seed, policies, options.cache)
        print(format_row(name, regrets_by_task[name]), flush=True)
        print(f"{name}: {time.process_time() - start:.1f} CPU s; best settings: {best_settings}", file=sys.stderr)
    print(format_summary(regrets_by_task))


if __name__ == "__main__":
    main()
