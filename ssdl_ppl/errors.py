"""The package's own exceptions and warnings."""


class InputError(ValueError):
    """A mistake in the data, the settings or a file. The message names the cause."""


class DivergenceError(RuntimeError):
    """A fit reached an infinite or undefined value, so it has no result."""


class ConvergenceWarning(UserWarning):
    """A fit returned a result that more work would probably change."""


class DataWarning(UserWarning):
    """The rows have a flaw, such as an outlier or a gap. The message says how it was treated."""


class MismatchWarning(UserWarning):
    """Two fits that were compared have a different α, model or training data."""


class TemperingWarning(UserWarning):
    """Another library's method assumes α = 1, and would be wrong on this result."""


class ApproximationWarning(UserWarning):
    """A method that assumes draws from the exact posterior was given draws from a guide."""


class TheoryWarning(UserWarning):
    """A formula or a model is used outside the assumptions of the theory."""
