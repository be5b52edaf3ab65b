"""The result of every fit, its diagnostics, its predictions, and its export to ArviZ."""
