import sys

from bottle_perception.cli.main import main

sys.exit(main())
