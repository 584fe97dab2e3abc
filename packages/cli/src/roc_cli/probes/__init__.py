"""Stand-ins for the commands that scripts and libraries run to learn which GPU a machine has."""

import os

FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "bin")
"""What `roc exec` puts on the `PATH`. Each command in it runs this package with `$ROC_PYTHON`."""
