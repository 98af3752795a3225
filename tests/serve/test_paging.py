"""A cursor of results knows its table."""

import shutil

ROUTES = ("/api/query/certs", "/api/query/names")


def test_a_cursor_needs_a_table_that_has_its_commit(start, add):
    add("a.test", "b.test")
    shutil.copytree("ct-table", "backup")
    add("c.test")
    shutil.copytree("ct-table", "copy")
    server = start()
    cursors = {path: server.json(path, q="*", limit=1)["next_cursor"] for path in ROUTES}
    for name in "de":
        add(f"{name}.test", table="backup")
    add(table="stranger")
    copy, restored, stranger = (start(table=name) for name in ("copy", "backup", "stranger"))
    for path, cursor in cursors.items():
        in_format_1 = cursor.rpartition("~")[2]
        for each in (cursor, in_format_1):
            assert len(copy.json(path, q="*", cursor=each)["results"]) == 2
        assert "restore; start again" in restored.error(path, 410, q="*", cursor=cursor)
        assert "another table" in stranger.error(path, 410, q="*", cursor=cursor)
        for damaged in (cursor[1:], cursor.removesuffix(in_format_1)):
            assert "next_cursor" in server.error(path, 400, q="*", cursor=damaged)
    for view, path in zip(("certificates", "names"), ROUTES, strict=True):
        restored.get("/", 410, q="*", view=view, cursor=cursors[path])
