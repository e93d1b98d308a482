"""`python -m whyfast`: the same as the `whyfast` command."""

from whyfast.cli import main

main(prog_name="whyfast")
