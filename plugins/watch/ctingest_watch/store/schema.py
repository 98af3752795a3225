"""The tables of the alerts file, and the steps from each earlier version."""

VERSION = 3
APPLICATION_ID = int.from_bytes(b"CTal")

_VERSION_2 = """
    CREATE TABLE IF NOT EXISTS checked (source_url TEXT PRIMARY KEY, keys BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS lookbacks (
        id INTEGER PRIMARY KEY AUTOINCREMENT, keys BLOB NOT NULL, added REAL NOT NULL, since REAL);
    CREATE TABLE IF NOT EXISTS items (item TEXT PRIMARY KEY, lookback INTEGER);
    CREATE TABLE IF NOT EXISTS alerts (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE NOT NULL, found REAL NOT NULL,
        state TEXT NOT NULL CHECK (state IN ('pending', 'sent', 'silenced')),
        body TEXT NOT NULL, as_der BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS pending ON alerts (state) WHERE state = 'pending';
    CREATE TABLE IF NOT EXISTS outbox (
        channel TEXT NOT NULL, number INTEGER NOT NULL, failures INTEGER NOT NULL DEFAULT 0,
        log TEXT, PRIMARY KEY (channel, number));
    CREATE INDEX IF NOT EXISTS notices ON outbox (channel, log, number) WHERE log NOT NULL;
    CREATE TABLE IF NOT EXISTS channels (channel TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, data BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS turns ON outbox (channel, failures, number);
    CREATE TABLE IF NOT EXISTS troubles (source_url TEXT PRIMARY KEY);
    CREATE TABLE IF NOT EXISTS lineages (source_url TEXT PRIMARY KEY, ids TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS watchlist (
        path BLOB NOT NULL, items TEXT NOT NULL, channels TEXT NOT NULL,
        has_table INTEGER NOT NULL);
"""
# Version 1 counted rows as checked whose names had been read in part, so they get a lookback.
_FROM_VERSION_1 = """
    DELETE FROM lookbacks WHERE id IN (SELECT lookback FROM items WHERE item = '(unparsed)');
    DELETE FROM items WHERE item = '(unparsed)';
    INSERT INTO lookbacks (keys, added)
        SELECT * FROM (
            SELECT CAST(json_group_object(log.key, json(log.value)) AS BLOB) AS keys,
                CAST(strftime('%s') AS REAL)
            FROM checked, json_each(CAST(checked.keys AS TEXT)) AS log
            WHERE json_array_length(log.value, '$[0]') AND EXISTS (SELECT 1 FROM items))
        WHERE keys != CAST('{}' AS BLOB);
    INSERT INTO items SELECT '(unparsed)', last_insert_rowid() WHERE changes();
"""
# In `alerts`, `summary` is the number of the message that stands for the alert, or 0 until there
# is one. In `sightings`, `vouches` is 0 if the certificate is acknowledged, and its number if the
# name was expected. A renewal of either can be silenced.
_VERSION_3 = """
    ALTER TABLE alerts ADD COLUMN reason TEXT;
    ALTER TABLE alerts ADD COLUMN acknowledged REAL;
    ALTER TABLE alerts ADD COLUMN note TEXT;
    ALTER TABLE alerts ADD COLUMN summary INTEGER;
    CREATE INDEX summarized ON alerts (summary) WHERE summary NOT NULL;
    CREATE INDEX statuses ON alerts (state, acknowledged, reason, found);
    CREATE TABLE findings (
        id TEXT PRIMARY KEY, is_earlier INTEGER NOT NULL, found REAL NOT NULL,
        source_url TEXT NOT NULL, cert_index INTEGER NOT NULL, not_before INTEGER NOT NULL,
        seen INTEGER NOT NULL, certificate BLOB NOT NULL);
    CREATE INDEX by_age ON findings (is_earlier, not_before, seen);
    CREATE INDEX waiting ON findings (is_earlier, found);
    CREATE TABLE backfills (source_url TEXT PRIMARY KEY, size INTEGER NOT NULL);
    CREATE TABLE sightings (
        id TEXT NOT NULL, name TEXT NOT NULL, organization TEXT NOT NULL, issuer TEXT NOT NULL,
        tbs_sha256 TEXT NOT NULL, seen INTEGER NOT NULL, not_before INTEGER NOT NULL,
        not_after INTEGER NOT NULL, vouches INTEGER, UNIQUE (id, name));
    CREATE INDEX by_name ON sightings (name, organization, not_before);
    CREATE INDEX vouching ON sightings (name, organization, not_before) WHERE vouches NOT NULL;
    CREATE TABLE warned (name TEXT PRIMARY KEY, not_after INTEGER NOT NULL);
    CREATE TABLE marks (name TEXT PRIMARY KEY, value REAL NOT NULL);
    INSERT INTO marks SELECT 'began', coalesce(min(found), strftime('%s')) FROM alerts;
"""
# The sightings come from the alerts, and from a lookback whose `since` no row reaches, so that it
# sends nothing.
_FROM_VERSION_2 = """
    UPDATE alerts SET reason = json_extract(body, '$.reason');
    INSERT OR IGNORE INTO sightings
        SELECT alerts.id, lower(name.value), organization_of(json_extract(body, '$.issuer')),
            json_extract(body, '$.issuer'), json_extract(body, '$.tbs_sha256'),
            CAST(found AS INTEGER),
            coalesce(strftime('%s', json_extract(body, '$.not_before')), 0),
            coalesce(strftime('%s', json_extract(body, '$.not_after')), 0),
            iif(state = 'silenced', number, NULL)
        FROM alerts, json_each(body, '$.matched') AS name ORDER BY number;
    CREATE TEMP TABLE settled AS SELECT item FROM items WHERE item != '(unparsed)'
        AND (lookback IS NULL OR lookback NOT IN (SELECT id FROM lookbacks));
    INSERT INTO lookbacks (keys, added, since)
        SELECT * FROM (
            SELECT CAST(json_group_object(log.key, json(log.value)) AS BLOB) AS keys,
                CAST(strftime('%s') AS REAL), 9e99
            FROM checked, json_each(CAST(checked.keys AS TEXT)) AS log
            WHERE json_array_length(log.value, '$[0]') AND EXISTS (SELECT 1 FROM settled))
        WHERE keys != CAST('{}' AS BLOB);
    UPDATE items SET lookback = last_insert_rowid() WHERE changes() AND item IN settled;
    DROP TABLE settled;
"""
_STEPS = {
    0: [_VERSION_2, _VERSION_3],
    1: [_FROM_VERSION_1, _VERSION_2, _VERSION_3, _FROM_VERSION_2],
    2: [_VERSION_3, _FROM_VERSION_2],
}


def upgrade_from(version: int) -> str:
    """The script for a file of that version, where 0 stands for an empty one."""
    pragmas = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};"
    return f"BEGIN IMMEDIATE; {''.join(_STEPS[version])} {pragmas} COMMIT;"
