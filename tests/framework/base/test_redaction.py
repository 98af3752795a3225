import pytest

from tests.support.commands import Result

PLUGIN = """
    import threading

    def fail():
        raise RuntimeError("refused " + "sesame"[::-1])

    def run(context):
        ctingest.mask_secret("sesame"[::-1])
        {}
        return ctingest.Report({{}})

    @ctingest.hookimpl
    def ctingest_commands():
        return [ctingest.Command("mine", "", run)]
"""
IN_A_THREAD = "thread = threading.Thread(target=fail); thread.start(); thread.join()"
# Only an `Exception` of a plugin becomes one line.
UNCAUGHT = "raise BaseException('refused ' + 'sesame'[::-1])"


@pytest.mark.parametrize("bug", [IN_A_THREAD, UNCAUGHT], ids=["thread", "main"])
def test_a_traceback_has_no_secret(spawn, install, bug):
    install("mine", PLUGIN.format(bug))
    err = Result.of(spawn("mine")).err
    assert "Traceback" in err
    assert "refused ***" in err
    assert "emases" not in err
