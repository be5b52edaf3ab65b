"""One file for each command, with its options and its work.

`ssdl --help` imports them all, so they import the numerical libraries only inside functions.
"""
