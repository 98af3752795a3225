from ctingest._cli import program

raise SystemExit(program())
