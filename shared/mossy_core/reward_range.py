"""The check of an agent's `reward_range`, for the service and for the client that validates a log."""

from math import isclose

from mossy_core.errors import InvalidInput


def check_reward_range(
    reward: float, reward_range: tuple[float, float] | None, subject: str = "reward:", is_question: bool = False
) -> None:
    """Raise `InvalidInput` if `reward` is outside `reward_range`. The message starts with `subject`.

    With `is_question`, 0 is valid in any range, because that is the reward of every question in an encounter.
    """
    if reward_range is None or reward_range[0] <= reward <= reward_range[1] or (is_question and reward == 0):
        return
    if not any(isclose(reward, bound, rel_tol=1e-12) for bound in reward_range):  # a sum has rounding error
        low, high = reward_range
        raise InvalidInput(f"{subject} {reward:.15g} is outside the agent's `reward_range`, [{low:.15g}, {high:.15g}].")
