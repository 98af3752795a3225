"""A client works in any host program, and leaves that program as it was."""

import asyncio
import io
import logging
import os
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import httpcore
import pytest
import trio
from jupyter_client.manager import start_new_kernel

from ctingest import Client, Error
from tests.support.commands import wait_until
from tests.support.tables import assert_equals_log, stored


def on_a_thread(work):
    with ThreadPoolExecutor() as pool:
        return pool.submit(work).result()


async def inside_a_loop(work):
    return work()


@pytest.mark.parametrize(
    "host",
    [on_a_thread, lambda w: asyncio.run(inside_a_loop(w)), lambda w: trio.run(inside_a_loop, w)],
    ids=["thread", "asyncio", "trio"],
)
def test_it_works_inside(host, log):
    assert host(lambda: Client().run(log=log.url, from_=0)).written == 40


def process_state():
    loggers = map(logging.getLogger, ("", "ctingest"))
    return {
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "variables": dict(os.environ),
        "logging": [(each.level, each.propagate, each.handlers[:]) for each in loggers],
        "path": sys.path[:],
        "finders": sys.meta_path[:],
        "streams": (sys.stdout, sys.stderr),
    }


@pytest.mark.parametrize("progress", [False, True])
def test_it_leaves_the_process_as_it_was(log, progress, tmp_path):
    (tmp_path / "empty_plugin.py").touch()
    before = process_state()
    ct = Client(progress=progress, plugin="./empty_plugin.py")
    ct.run(log=log.url, from_=0, staging_path="stg", table="ct")
    ct.merge(staging_path="stg")
    ct.search("*", table="ct")
    assert process_state() == before
    assert httpcore.AsyncHTTP11Connection.READ_NUM_BYTES == 64 * 1024


def test_it_takes_over_no_signal_during_a_call(log):
    before, during = process_state()["signals"], []
    log.fault = lambda *_: during.append(process_state()["signals"])
    Client().run(log=log.url, from_=0)
    assert during[-1] == before


def test_it_prints_nothing_and_logs_to_the_host(log, capfd, caplog):
    Client().run(log=log.url, from_=0, to=10)
    Client().run(from_=20)
    Client().search("*")
    assert capfd.readouterr() == ("", "")
    assert "the answer may be incomplete" in caplog.text


def test_progress_goes_to_standard_error(log, capfd):
    Client(progress=True).run(log=log.url, from_=0)
    out, err = capfd.readouterr()
    assert out == ""
    assert "Wrote 40 entries" in err


def test_a_quiet_client_is_not_affected_by_one_that_shows_progress(log, capfd):
    host = logging.StreamHandler(logged := io.StringIO())

    shown = Client(table="shown", progress=True)
    with ThreadPoolExecutor() as pool:
        following = pool.submit(shown.follow, log=log.url, from_=0, commit_every=0)
        wait_until(lambda: stored("shown") == 40)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(logging.root, "handlers", [host])
            Client(table="quiet-table").run(log=log.url, from_=0)
        shown.interrupt()
        assert following.result().written == 40
    err = capfd.readouterr().err
    assert "Following 1 log" in err
    assert "quiet-table" not in err
    assert "pass --contact" in logged.getvalue()
    assert "Fetching" not in logged.getvalue()


def test_no_password_reaches_the_hosts_logs_or_tracebacks(log, install, caplog):
    source = """
        class Sink:
            def __init__(self, url):
                self.url = url

            def write(self, batch):
                raise OSError(f"cannot reach {self.url}")

        @ctingest.hookimpl
        def ctingest_sink(url):
            return Sink(url)
    """
    install("mine", source)
    caplog.set_level(logging.DEBUG)
    url = "mine://me:hunter2x@host/path"
    with pytest.raises(Error) as caught:
        Client(sink=url).run(log=log.url, from_=0)
    shown = caplog.text + "".join(traceback.format_exception(caught.value))
    assert "into mine://me:***@host" in shown
    assert "hunter2x" not in shown


def test_an_edited_plugin_file_is_loaded_again(tmp_path):
    for answer in (1, 2):
        report = f"lambda context: ctingest.Report({{'answer': {answer}}})"
        hook = f"def ctingest_commands(): return [ctingest.Command('ask', '', {report})]"
        (tmp_path / "edited.py").write_text(f"import ctingest\n@ctingest.hookimpl\n{hook}")
        assert Client(plugin="./edited.py").ask().answer == answer


def test_interrupt_ends_a_run_with_what_it_has(stuck):
    ct = Client(table="ct")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(ct.run, log=stuck.url, from_=0)
        wait_until(lambda: stored("ct") == 256)
        ct.interrupt()
        with pytest.raises(Error, match="interrupted") as caught:
            running.result()
    assert caught.value.result.written == 256
    stuck.release()
    assert ct.run(from_=0).written == 744


def test_interrupt_ends_a_command_that_waits_for_a_head(log):
    ct, released = Client(), threading.Event()
    log.fault = lambda *_: ct.interrupt() or (released.wait(100) and None)
    with pytest.raises(Error, match="interrupted"):
        ct.gaps(log=log.url, from_=0, retry_for=1000)
    released.set()


def test_ctrl_c_commits_and_then_raises(log, request):
    # A shell makes its background jobs ignore the signal.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupt_at_the_fifth_poll(*_):
        if sum(request.kind == "head" for request in log.requests) == 5:
            os.kill(os.getpid(), signal.SIGINT)

    log.fault = interrupt_at_the_fifth_poll
    with pytest.raises(KeyboardInterrupt):
        Client(table="ct").follow(log=log.url, from_=0, poll=0.5, commit_every=1000)
    assert_equals_log("ct", log)


@pytest.fixture
def notebook(tmp_path):
    """Runs a cell in a real Jupyter kernel, and returns what it printed."""
    manager, kernel = start_new_kernel(cwd=tmp_path)

    def run(cell):
        messages = []
        reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=120)
        assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
        return "".join(m["content"]["text"] for m in messages if m["msg_type"] == "stream")

    yield run
    kernel.stop_channels()
    manager.shutdown_kernel(now=True)


def test_it_works_in_jupyter_without_ipywidgets(notebook, log):
    assert notebook("import importlib.util as u; print(u.find_spec('ipywidgets'))") == "None\n"
    notebook("import ctingest; ct = ctingest.Client(catalog='duckdb:///catalog.db')")
    assert notebook(f"print(ct.run(log={log.url!r}, last=30).written)") == "30\n"
    assert notebook("print(ct.search('*', limit=3).rows.num_rows)") == "3\n"
    assert "Wrote 10 entries" in notebook("ct.run(from_=0, progress=True)")
    assert "no gaps" in notebook("ctingest.main(['gaps'])")
