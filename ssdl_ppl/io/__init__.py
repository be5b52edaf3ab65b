"""The saved format, its migrations, and `load`."""
