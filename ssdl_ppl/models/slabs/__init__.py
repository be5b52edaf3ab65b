"""Priors of an active coefficient. Each file has one, with the guide's factors that suit it."""
