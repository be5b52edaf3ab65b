"""From a user's file or DataFrame to typed columns, and from those to a numeric design."""
