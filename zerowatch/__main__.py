import sys

from zerowatch._cli import main

sys.exit(main())
