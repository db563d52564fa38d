"""Ready-made problems: generated, or built from a file as in the paper's experiments."""

from bayes_oasm.datasets.from_clicks import clicks
from bayes_oasm.datasets.from_faces import faces
from bayes_oasm.datasets.from_graph import graph
from bayes_oasm.datasets.from_ratings import ratings
from bayes_oasm.datasets.from_tables import read_items as read_items
from bayes_oasm.datasets.from_tables import tables
from bayes_oasm.datasets.generated import synthetic

__all__ = ["clicks", "faces", "graph", "ratings", "synthetic", "tables"]
