"""Where chains start on tables whose columns are too many or too alike for a guide."""
