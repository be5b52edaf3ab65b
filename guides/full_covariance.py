"""One covariance matrix for the weights that are surely active.

NumPyro's SVI trains it too, but `fit_svi` whitens it as it goes, and so gets further.
"""

from problem import X, model, report, y

from ssdl_ppl import SpikeSlabGuide, fit_svi

guide = SpikeSlabGuide(model, covariance="full")
result = report(fit_svi(model, X, y, guide=guide))
