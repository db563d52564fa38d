"""`python -m bayes_oasm`, the same as `bayes-oasm`."""

import sys

from bayes_oasm._cli.main import main

sys.exit(main())
