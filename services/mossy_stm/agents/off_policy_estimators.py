"""Estimates a policy's mean reward from importance-weighted rewards, with a 95% confidence interval.

With importance weights w, rewards r, and a control variate c whose mean under the policy is known to be c_pi:

    estimate = mean(c_pi) + sum(w (r - c)) / sum(w)

That is the self-normalized inverse propensity score (IPS) for c = 0, and is doubly robust (DR) for c that predicts r.
A normal interval undercovers when a few terms dominate, as with rare clicks, revenue or large weights. So each bound:

1. adds a pseudo-observation at that end of the reward range, with a weight proportional to sum(w^2) / sum(w);
2. is a quantile of the beta distribution on that range that has the resulting mean and variance;
3. is widened by the policy's probability mass that the log did not sample, which is 1 - mean(w) since E[w] = 1.

Swaminathan and Joachims, "The self-normalized estimator for counterfactual learning", NeurIPS 2015.
Dudik, Langford and Li, "Doubly robust policy evaluation and learning", ICML 2011, arXiv:1103.4601.
Fay and Feuer, "Confidence intervals for directly standardized rates", Statistics in Medicine 16, 1997.
"""

from typing import NamedTuple

import numpy as np

from mossy_core.schemas.insight import Estimate
from mossy_stm.array_types import FloatArray

_TAIL_PROBABILITY = 0.025
_MAX_UNSAMPLED_GAIN = 2.0  # how much better unsampled actions may be, in standard deviations of the reward
_PSEUDO_COUNT = 0.75  # for binary rewards and equal weights, 1 gives the Clopper-Pearson interval


class WeightedLog(NamedTuple):
    """One element per event. A value may depend on earlier events only."""

    rewards: FloatArray
    weights: FloatArray
    action_values: FloatArray  # the predicted reward of the logged action
    policy_values: FloatArray  # the mean of all actions' predicted rewards under the policy


def estimate_by_inverse_propensity(rewards: FloatArray, weights: FloatArray) -> Estimate:
    """Return the self-normalized IPS estimate from `rewards` and their importance `weights`."""
    mean = float(np.average(rewards, weights=weights))
    return _build_estimate(mean, rewards - mean, rewards, weights)


def estimate_doubly_robust(log: WeightedLog) -> Estimate:
    """Return the DR estimate from `log`, or the IPS estimate if the values do not reduce its variance.

    The control variate is the value, centered and scaled by a regression of the earlier rewards on their values. So
    it adds no bias, and values that predict nothing get a coefficient near 0.
    """
    rewards, weights, values, policy_values = log
    total_weights = np.maximum(_sum_earlier(weights), np.finfo(float).tiny)
    mean_values, mean_rewards, mean_products, mean_squares = (
        _sum_earlier(weights * terms) / total_weights for terms in (values, rewards, values * rewards, values * values)
    )
    covariances, variances = mean_products - mean_values * mean_rewards, mean_squares - mean_values * mean_values
    slopes = np.divide(np.clip(covariances, 0, variances), variances, out=np.zeros_like(values), where=variances > 0)
    residuals = rewards - slopes * (values - mean_values)
    residuals -= (mean_residual := np.average(residuals, weights=weights))
    ips_residuals = rewards - np.average(rewards, weights=weights)
    if np.linalg.norm(weights * residuals) >= np.linalg.norm(weights * ips_residuals):
        return estimate_by_inverse_propensity(rewards, weights)
    return _build_estimate(np.mean(slopes * (policy_values - mean_values)) + mean_residual, residuals, rewards, weights)


def estimate_unsampled_mass(weights: FloatArray, standard_errors: float) -> float:
    """Return by how much the mean of `weights` is below 1, beyond that many `standard_errors`."""
    return max(float(1 - weights.mean() - standard_errors * weights.std() / np.sqrt(len(weights))), 0.0)


def _sum_earlier(terms: FloatArray) -> FloatArray:
    return np.concatenate([[0.0], np.cumsum(terms[:-1])])


def _build_estimate(mean: float, residuals: FloatArray, rewards: FloatArray, weights: FloatArray) -> Estimate:
    min_reward, max_reward = float(rewards.min()), float(rewards.max())
    if min_reward == max_reward:  # such as no click at all: other rewards may still be possible
        min_reward, max_reward = (min(min_reward, 0), max(max_reward, 0)) if max_reward else (0, 1)
    span, mean = max_reward - min_reward, min(max(mean, min_reward), max_reward)
    shares = weights / weights.sum()
    low = max_reward - span * _compute_upper_bound((max_reward - mean) / span, -residuals / span, shares)
    high = min_reward + span * _compute_upper_bound((mean - min_reward) / span, residuals / span, shares)
    # A logging policy avoids bad actions, so the unsampled ones may have the minimum reward.
    unsampled_mass = estimate_unsampled_mass(weights, standard_errors=1)
    low -= unsampled_mass * (low - min_reward)
    high += unsampled_mass * min(max_reward - high, _MAX_UNSAMPLED_GAIN * float(rewards.std()))
    return Estimate(mean=mean, low=min(max(low, min_reward), mean), high=max(min(high, max_reward), mean))


def _compute_upper_bound(mean: float, residuals: FloatArray, shares: FloatArray) -> float:
    """Return the upper bound of a `mean` from 0 to 1. `shares` are the weights of `residuals`, and sum to 1."""
    from scipy.special import betaincinv  # the SDK imports this module at start-up

    pseudo_share = _PSEUDO_COUNT * (shares @ shares)
    shifted_mean = (mean + pseudo_share) / (1 + pseudo_share)
    deviations = np.append(shares * (residuals + mean - shifted_mean), pseudo_share * (1 - shifted_mean))
    variance = deviations @ deviations / (1 + pseudo_share) ** 2
    if shifted_mean >= 1 or not variance:
        return 1.0
    sample_size = shifted_mean * (1 - shifted_mean) / variance
    return float(betaincinv(sample_size * shifted_mean, sample_size * (1 - shifted_mean), 1 - _TAIL_PROBABILITY))
