"""A hierarchical Bayesian generalized linear model (GLM). It is updated online, and refitted on a bounded sample.

encoding, sample, thinning     what is stored
basis, outcomes, likelihoods   the features, and the hurdle model of the reward
screening, priors, solver      which terms a refit considers, how much it shrinks them, and its linear algebra
posterior, online              the compiled prediction and update
regression, refit, schedule    one refit, and when it runs
"""
