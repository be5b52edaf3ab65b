"""Where the default fit's chains start."""
