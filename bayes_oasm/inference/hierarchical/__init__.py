"""The model with item effects and latent types, and its Gibbs sampler.

    logit(i, c) = b_i . (theta + W c) + u_i + v_i . c

b_i is item i's basis and c an episode's type. u_i is the item's own effect, and v_i its own
loadings. A context enters as further entries of c, which are known.

An item's "terms" are the numbers (b_i . theta + u_i, b_i W + v_i), whose product with (1, c) is its
logit. Each term is a sum of four "parts", which have a scale each: the intercept's, the features',
the kernel's and the item's own.
"""
