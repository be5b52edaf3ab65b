"""The priors that a certificate chooses among. Each is centred on the first fit."""

import math

WIDTHS = (1 / 16, 1 / 4, 1.0)
"""Their sds, as multiples of the first guide's."""
LOG_PRIOR = -math.log(len(WIDTHS))
"""What the choice costs."""
