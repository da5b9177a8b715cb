"""What a Windows or macOS user needs, as far as Linux can stand in for them."""

import select
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

from app.children.messages import is_closed

ROOT = Path(__file__).parents[1]
# Libraries keep all of POSIX. Our own modules get `os`, `signal` and the rest as Windows has them.
AS_ON_WINDOWS = """
import builtins, importlib, pathlib, sys, types
LACKED = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty", "uvloop"}
HIDDEN = {
    "os": "fork register_at_fork killpg setsid setpgid getuid nice sysconf uname sched_getaffinity",
    "signal": "SIGKILL SIGHUP SIGUSR1 SIGUSR2 SIGCHLD SIGIO SIGALRM SIGSTOP SIGPIPE SIGQUIT",
    "select": "poll epoll POLLIN POLLHUP",
    "socket": "AF_UNIX send_fds recv_fds",
}
real = builtins.__import__

def on_windows(name, globals=None, *rest, **keywords):
    module = real(name, globals, *rest, **keywords)
    if (globals or {}).get("__name__", "").partition(".")[0] not in ("optbench", "optim", "app"):
        return module
    if name in LACKED:
        raise ModuleNotFoundError(name)
    if name in HIDDEN:
        kept = {k: v for k, v in vars(module).items() if k not in HIDDEN[name].split()}
        return types.SimpleNamespace(**kept)
    return module

builtins.__import__ = on_windows
for file in [*pathlib.Path("optbench").rglob("*.py"), *pathlib.Path("optim").rglob("*.py")]:
    if "cuda" not in file.stem and file.stem != "__main__":  # those need Triton, or run
        importlib.import_module(".".join(file.with_suffix("").parts).removesuffix(".__init__"))

import optbench, optim, torch
optbench.Client("http://localhost:8000").close()
optbench.diagnose([{"epoch": n, "train_loss": 1 / n} for n in range(1, 9)])
weight = torch.ones(3, requires_grad=True)
weight.sum().backward()
optim.SGD([weight], lr=1).step()
assert not weight.any()

sys.platform = "win32"
try:
    optbench.hosting.serve("127.0.0.1", 0, 0)
except optbench.OptbenchError as error:
    print(error)
"""


def test_the_client_and_optim_need_nothing_that_windows_lacks():
    printed = subprocess.check_output([sys.executable, "-c", AS_ON_WINDOWS], cwd=ROOT, text=True)
    assert "under WSL" in printed


def test_uvloop_is_installed_everywhere_but_on_windows():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    [uvloop] = (each for each in map(Requirement, project["dependencies"]) if each.name == "uvloop")
    systems = ("linux", "darwin", "win32")
    assert [uvloop.marker.evaluate({"sys_platform": s}) for s in systems] == [True, True, False]


def test_a_line_with_unread_data_is_not_closed_where_any_poll_also_reports_data(monkeypatch):
    real = select.poll

    class AsOnMacos:
        def __init__(self):
            self._poll = real()
            self.poll = self._poll.poll

        def register(self, source, events):
            self._poll.register(source, events | select.POLLIN)

    monkeypatch.setattr(select, "poll", AsOnMacos)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        theirs.send(b"an answer")
        assert not is_closed(ours)
        theirs.close()
        assert is_closed(ours)
