from pyindex.cli import main

raise SystemExit(main())
