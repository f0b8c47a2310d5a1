"""Bayesian matrix factorization by blocked Gibbs sampling."""
