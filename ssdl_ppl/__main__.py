"""`python -m ssdl_ppl` is the `ssdl` command."""

from ssdl_ppl.cli import main

if __name__ == "__main__":
    main()
