"""Names this machine's processor. Times are compared only between processors of one name."""

import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path

from llvmlite import binding

from app.digest import digest


def processor_name() -> str:
    with suppress(OSError, subprocess.CalledProcessError):
        if platform.system() == "Darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.check_output(command, text=True).strip()
        if name := name_in(Path("/proc/cpuinfo").read_text()):
            return name
    return platform.processor() or platform.machine()


def name_in(cpuinfo: str) -> str | None:
    def values(field: str) -> list[str]:
        return [value.strip() for value in re.findall(rf"^{field}\s*: (.+)", cpuinfo, re.MULTILINE)]

    # ARM has no model name, or one that only tells the architecture.
    cores = sorted(set(zip(values("CPU implementer"), values("CPU part"), strict=False)))
    if not cores:
        return next(iter(values("model name")), None)
    codes = [f"{maker}:{part}" for maker, part in cores]
    if all(int(part, 16) == 0 for _, part in cores):  # as in a virtual machine on any Mac
        codes.append(f"features {digest(values('Features')[:1])[:6]}")
    return f"ARM {binding.get_host_cpu_name()} ({', '.join(codes)})"
