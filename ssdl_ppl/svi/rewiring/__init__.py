"""A second-order search for a better start. Only the SVI run that follows it is reported."""
