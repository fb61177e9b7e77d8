"""Solves the weighted least-squares problem of one Newton step, with the actions' blocks eliminated exactly."""

from typing import NamedTuple

import numpy as np

from mossy_stm.array_types import Float64Array, Int64Array, RecordArray
from mossy_stm.learners.glm.posterior import NO_BLOCK, SHARED, Posterior
from mossy_stm.learners.glm.problem import Problem


class NormalEquations(NamedTuple):
    """The log likelihood's quadratic approximation, around weights of zero."""

    gradients: Float64Array  # by term
    couplings: Float64Array  # the curvature between each term and each shared term
    curvatures: dict[int, Float64Array]  # within each block that has slopes


class Design:
    """The values of `terms` on the rows of `problem`."""

    def __init__(self, problem: Problem, terms: RecordArray) -> None:
        self._problem = problem
        self.starts: Int64Array = np.searchsorted(terms["block"], np.arange(problem.block_count + 1))
        self._values = {
            block: problem.evaluate_terms(block, terms[self._get_span(block)]).astype(float)
            for block in [SHARED, *problem.slope_blocks]
        }

    def compute_scores(self, weights: Float64Array) -> Float64Array:
        """Return each row's score under `weights`."""
        problem = self._problem
        scores: Float64Array = self._values[SHARED] @ weights[self._get_span(SHARED)]
        scores += weights[self.starts[problem.blocks]]
        for block in problem.slope_blocks:
            scores[problem.get_rows(block)] += self._values[block][:, 1:] @ weights[self._get_span(block)][1:]
        return scores

    def build_equations(self, responses: Float64Array, curvatures: Float64Array) -> NormalEquations:
        """Return the equations for rows with `curvatures`, and with `responses`: their gradients at a score of 0."""
        problem, starts = self._problem, self.starts
        weighted = self._values[SHARED] * curvatures[:, None]
        equations = NormalEquations(np.zeros(starts[-1]), np.zeros((starts[-1], starts[SHARED + 1])), {})
        # Thousands of blocks may have only an intercept, so those are summed together.
        used = np.flatnonzero(np.diff(problem.bounds))
        equations.gradients[starts[used]] = np.add.reduceat(responses, problem.bounds[used])
        equations.couplings[starts[used]] = np.add.reduceat(weighted, problem.bounds[used])
        equations.gradients[starts[NO_BLOCK]] = equations.couplings[starts[NO_BLOCK]] = 0
        for block, values in self._values.items():
            rows, span = problem.get_rows(block), self._get_span(block)
            equations.gradients[span], equations.couplings[span] = responses[rows] @ values, values.T @ weighted[rows]
            if block != SHARED:
                equations.curvatures[block] = (values.T * curvatures[rows]) @ values
        return equations

    def solve(self, equations: NormalEquations, terms: RecordArray, dispersions: Float64Array) -> Posterior:
        """Return the posterior under the priors in `terms`, and write each term's marginal likelihood there."""
        prior_variances, starts, shared = terms["prior_variance"], self.starts, self._get_span(SHARED)
        offsets = np.column_stack([starts, np.cumulative_sum(np.diff(starts) ** 2, include_initial=True)])
        # This is right for a block with only an intercept, whose curvature is its coupling to the shared intercept.
        variances = 1 / (np.abs(equations.couplings[:, 0]) + 1 / prior_variances)
        means, couplings = variances * equations.gradients, variances[:, None] * equations.couplings
        covariances = np.empty(offsets[-1, 1])
        covariances[offsets[:-1, 1]] = variances[starts[:-1]]

        def invert_block(block: int, curvature: Float64Array) -> Float64Array:
            inverse = np.linalg.inv(curvature + np.diag(1 / prior_variances[self._get_span(block)]))
            covariance: Float64Array = (inverse + inverse.T) / 2
            covariances[offsets[block, 1] : offsets[block + 1, 1]] = covariance.ravel()
            variances[self._get_span(block)] = covariance.diagonal()
            return covariance

        for block, curvature in equations.curvatures.items():
            span, covariance = self._get_span(block), invert_block(block, curvature)
            means[span] = covariance @ equations.gradients[span]
            couplings[span] = covariance @ equations.couplings[span]
        couplings[shared] = 0
        covariance = invert_block(SHARED, equations.couplings[shared] - equations.couplings.T @ couplings)  # Schur
        means[shared] = covariance @ (equations.gradients[shared] - couplings.T @ equations.gradients)
        posterior = Posterior(terms, offsets, means, covariances, couplings, dispersions)
        marginal = np.clip(variances + np.einsum("ij,ij->i", couplings @ covariance, couplings), 1e-14, prior_variances)
        terms["gradient"] = posterior.compute_weights() / marginal
        terms["curvature"] = 1 / marginal - 1 / prior_variances
        return posterior

    def _get_span(self, block: int) -> slice:
        return slice(self.starts[block], self.starts[block + 1])
