"""Pictures of flows, on matplotlib, which is imported when the first is drawn.

Each function draws on the axes that it is given, or on a new figure, and returns
them. Colours and fonts are those of the current style, which is left as it is.
"""

from arrayflows.plot.densities import density
from arrayflows.plot.losses import history
from arrayflows.plot.maps import bijection
from arrayflows.plot.pairs import corner
from arrayflows.plot.sheets import images

__all__ = ["bijection", "corner", "density", "history", "images"]
