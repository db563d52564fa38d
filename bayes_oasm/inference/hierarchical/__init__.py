"""The model with item effects and latent types, and its fast fit.

    logit(i, c) = b_i . (theta + W c) + u_i

b_i is item i's basis, c an episode's type, and u_i the item's own effect. The parameters are one
vector: theta, then each column of W, then u. Theta and W are the "shared" ones. An item's "terms"
are the 1 + rank numbers (b_i . theta + u_i, b_i W), whose product with (1, c) is its logit.
"""
