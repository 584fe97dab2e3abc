"""`python -m roc_cli` is the `roc` command."""

from roc_cli.main import main

main()
