"""The folder in which the command line keeps compiled code between runs. The library never opens it.

It is kept in place of JAX's persistent cache, which is looked up by the lowered code, so that every run must trace and
lower each function again. So later runs are faster with this one, and the first is slower
(inference/benchmarks/compile_cache.py).
"""

import contextlib
import functools
import hashlib
import os
import platform
import sys
import time
from importlib.metadata import version
from pathlib import Path

from ssl_prob.runtime.files import write_atomically

LIBRARIES = ("jax", "jaxlib", "numpy", "numpyro", "optax")
CPU_INFO = Path("/proc/cpuinfo")
LIFETIME = 30 * 24 * 3600  # seconds; each upgrade or edit leaves code behind that nothing will ask for

folder: Path | None = None
_sources = {Path(__file__).parents[1]: "**/*.py"}


def open_folder() -> None:
    """Call it before JAX is imported. Without a private folder, nothing is kept."""
    import platformdirs

    global folder
    path = Path(os.environ.get("JAX_COMPILATION_CACHE_DIR") or platformdirs.user_cache_dir()) / "ssl-prob"
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        found = path.stat()
    except OSError:
        return
    # Whoever can write to the cache can run code here.
    if os.name == "nt" or (found.st_uid == os.getuid() and not found.st_mode & 0o022):
        folder = path
        # Code that JAX loads from its own cache cannot be stored again: it loses its functions.
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        with contextlib.suppress(OSError):  # another run may be clearing it too
            for entry in path.glob("[0-9a-f]" * 64):
                if entry.stat().st_mtime < time.time() - LIFETIME:
                    entry.unlink()


def depend_on(program: Path) -> None:
    """A user's program may change in ways that its trace does not show, and so may the files that it imports."""
    _sources[program.resolve().parent] = "*.py"
    stamp.cache_clear()


@functools.cache
def stamp() -> str:
    """Changes with the code, its libraries, JAX's settings and the machine."""
    files = sorted(
        (str(f), f.stat().st_mtime_ns) for root, glob in _sources.items() for f in root.glob(glob) if f.exists()
    )
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
    return repr((files, list(map(version, LIBRARIES)), settings, sys.version, platform.node(), processor()))


def processor() -> list[str]:
    """Code is compiled for one processor's instructions, and a folder may be shared, or restored on another machine."""
    described = [platform.machine(), platform.processor()]
    with contextlib.suppress(OSError):  # where there is no such file, `platform` says more
        first = CPU_INFO.read_text().partition("\n\n")[0].splitlines()
        wanted = "model", "flags", "features", "cpu part", "isa"
        described += [line for line in first if line.lower().startswith(wanted)]
    return described


def read(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = _path(key).read_bytes()
        seal, content = stored[:32], stored[32:]
        if seal == hashlib.sha256(content).digest():
            return content
    return None


def write(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):  # a full disk only costs the next run its speed
        write_atomically(_path(key), hashlib.sha256(content).digest() + content)


def _path(key: str) -> Path:
    assert folder is not None
    return folder / hashlib.sha256((stamp() + key).encode()).hexdigest()
