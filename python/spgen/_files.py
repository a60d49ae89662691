"""Where the package keeps its other parts, and where PyTorch keeps NVIDIA's libraries."""

import ctypes
import sys
from collections.abc import Iterator
from pathlib import Path

from spgen._errors import Error

# Not resolved: in a build tree this file is a link, and the parts lie beside the link.
HOME = Path(__file__).absolute().parent
SPECS = HOME / "specs"

_CUDA_MAJORS = (13, 12)


def open_own(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(HOME / "lib" / f"libspgen_{name}.so"))
    except OSError as error:
        raise Error(f"cannot load spgen's {name} library: {error}") from None


def _places(soname: str) -> Iterator[str]:
    yield soname  # one that is already loaded, or on the loader's path
    for folder in sys.path:
        yield from map(str, Path(folder).glob(f"nvidia/*/lib/{soname}"))
    yield f"{sys.prefix}/lib/{soname}"
    yield f"/usr/local/cuda/lib64/{soname}"


def _open_for_all(soname: str) -> bool:
    for place in _places(soname):
        try:
            ctypes.CDLL(place, ctypes.RTLD_GLOBAL)
            return True
        except OSError:
            continue
    return False


def open_for_gpus(cuda_major: int | None) -> ctypes.CDLL:
    """It names none of NVIDIA's libraries, and binds to those that are open when it is."""
    majors = (cuda_major,) if cuda_major else _CUDA_MAJORS
    major = next((each for each in majors if _open_for_all(f"libcudart.so.{each}")), majors[0])
    for soname in (f"libcudart.so.{major}", f"libcublasLt.so.{major}", "libnccl.so.2"):
        if not _open_for_all(soname):
            raise Error(f"cannot find {soname}, which PyTorch's wheels for CUDA bring along")
    return open_own("gpu")
