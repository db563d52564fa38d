"""`python -m bayes_oasm`, the same as `bayes-oasm`."""

import sys

from bayes_oasm.cli.main import main

sys.exit(main())
