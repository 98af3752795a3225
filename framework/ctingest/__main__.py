from ctingest._cli.main import program

raise SystemExit(program())
