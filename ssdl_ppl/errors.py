"""The package's own exceptions and warnings."""


class InputError(ValueError):
    """A mistake in the data, the settings or a file. The message names the cause."""


class DivergenceError(RuntimeError):
    """A fit reached an infinite or undefined value, so it has no result."""


class ConvergenceWarning(UserWarning):
    """A fit returned a result that more work would probably change.

    The ELBO was still rising, or chains disagree. The message says which setting to raise.
    """


class DataWarning(UserWarning):
    """The rows have a flaw, such as an outlier or a gap, or a column was left out.

    The message names it, and says how it was treated.
    """


class MismatchWarning(UserWarning):
    """Two fits that were compared have a different α, model or training data."""


class TemperingWarning(UserWarning):
    """A function of ArviZ assumes α = 1, and would be wrong on this result."""


class ApproximationWarning(UserWarning):
    """A method that assumes draws from the exact posterior was given draws from a guide."""


class TheoryWarning(UserWarning):
    """A formula or a model is used outside the theory's assumptions, as when α is above 1."""
