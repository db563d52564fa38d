import numpy as np


def write_ratings(path):
    """Write generated ratings by 70 users of 45 items, the last five rarely rated."""
    random = np.random.default_rng(0)
    users = np.column_stack([np.full(70, 2.0), random.normal(0, 0.8, (70, 2))])
    items = np.column_stack([random.normal(1.8, 0.15, 45), random.normal(0, 0.5, (45, 2))])
    stars = np.clip(np.round(2 * users @ items.T) / 2, 0.5, 5)
    rated = random.random((70, 45)) < np.where(np.arange(45) < 40, 0.7, 0.1)
    rows = [f"{user},{item + 100},{stars[user, item]}\n" for user, item in np.argwhere(rated)]
    path.write_text("user,item,rating\n" + "".join(rows))
    return stars, rated
