import sys

from protositex_cli.main import main

sys.exit(main())
