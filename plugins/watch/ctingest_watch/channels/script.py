"""Running a program for each alert, with the variables that certspotter sets."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import trio

from ctingest import redact
from ctingest_certificates.formatting import attribute_text, name_parts, usual_order
from ctingest_watch.delivery.channel import NotSent
from ctingest_watch.messages.alert import Alert, Body

_EVENTS = {
    "match": "discovered_cert",
    "lookalike": "discovered_cert",
    "unparsed": "malformed_cert",
    "log_trouble": "error",
}
# The kernel limits the size of a variable.
_LONGEST_VALUE = 4096
_SECRET_VARIABLES = (
    "CTINGEST_NOTIFY",
    "CTINGEST_TOKEN",
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "PGPASSWORD",
)


class Script:
    def __init__(self, path: str) -> None:
        """Raises `ValueError` if it cannot be run."""
        path = os.path.expanduser(path)
        found = shutil.which(os.path.abspath(path)) or shutil.which(path)
        if not found:
            raise ValueError
        self.path = os.path.abspath(found)

    async def send(self, alert: Alert) -> None:
        inherited = {k: v for k, v in os.environ.items() if not _is_our_secret(k, v)}
        try:
            with tempfile.TemporaryDirectory(prefix="ctingest-alert-") as folder:
                files = _write_files(alert, Path(folder))
                done = await trio.run_process(
                    [self.path],
                    env=inherited | _variables(alert) | files,
                    stdin=subprocess.DEVNULL,
                    stdout=2,  # standard output is for results
                    check=False,
                    start_new_session=True,
                    deliver_cancel=_kill_group,
                )
        except OSError as error:
            raise NotSent(f"it cannot be run: {error.strerror}", is_refusal=True) from None
        if done.returncode:
            raise NotSent(f"it exited with {done.returncode}", is_refusal=True)


def _is_our_secret(name: str, value: str) -> bool:
    """A script handles a stranger's text, and may print or mail its environment."""
    has_password = name.startswith("CTINGEST_") and redact(value) != value
    return has_password or name.startswith(_SECRET_VARIABLES)


async def _kill_group(process: trio.Process) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _write_files(alert: Alert, folder: Path) -> dict[str, str]:
    details = (f"{key}: {json.dumps(value)}" for key, value in alert.items() if key != "text")
    contents = {
        "JSON_FILENAME": ("alert.json", json.dumps(alert) + "\n"),
        "TEXT_FILENAME": ("alert.txt", "\n".join([alert["text"], "", *details, ""])),
        "CERT_FILENAME": ("certificate.pem", alert.pem),
    }
    for name, text in contents.values():
        (folder / name).write_text(text, encoding="utf-8")
    return {variable: str(folder / name) for variable, (name, text) in contents.items() if text}


def _variables(body: Body) -> dict[str, str]:
    variables = {
        "EVENT": _EVENTS.get(body["reason"], body["reason"]),
        "REASON": body["reason"],
        "ALERT_ID": body["id"],
        "SUMMARY": body["text"].partition("\n")[0],
    }
    if body.get("source_url"):
        variables["LOG_URI"] = f"{body['source_url']}/"
    if "cert_index" in body:
        variables |= _certificate_variables(body)
    elif body["reason"] == "expiring":
        item = body["watch_items"][0]
        variables |= {"WATCH_ITEM": item, "SUMMARY": f"Certificate Expiring for {item}"}
    return {name: _printable(value)[:_LONGEST_VALUE] for name, value in variables.items()}


def _certificate_variables(body: Body) -> dict[str, str]:
    item = next(iter(body["watch_items"]), "")
    variables = {
        "WATCH_ITEM": item,
        "ENTRY_INDEX": str(body["cert_index"]),
        "TBS_SHA256": body["tbs_sha256"],
        "CERT_SHA256": body["cert_sha256"],
        "PUBKEY_SHA256": body["pubkey_sha256"],
        "SERIAL": body["serial_number"].lower().lstrip("0") or body["serial_number"][:1],
        "SUBJECT_DN": _distinguished_name(body["subject"]),
        "ISSUER_DN": _distinguished_name(body["issuer"]),
    }
    if item:  # it becomes a mail's subject, so it has none of the certificate's text
        variables["SUMMARY"] = f"Certificate Discovered for {item}"
    for name in ("NOT_BEFORE", "NOT_AFTER"):
        if text := body[name.lower()]:
            moment = datetime.fromisoformat(text)
            variables[name] = f"{moment:%Y-%m-%d %H:%M:%S} +0000 UTC"
            variables[f"{name}_UNIXTIME"] = str(int(moment.timestamp()))
            variables[f"{name}_RFC3339"] = text
    return variables


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _distinguished_name(aggregated: str) -> str:
    """As certspotter writes it, with no quotes, unless a value could pass for an attribute."""
    return ", ".join(
        attribute_text(key, value) if "=" in value else f"{key}={value}"
        for key, value in usual_order(name_parts(aggregated))
    )
