from ctingest import main

raise SystemExit(main())
