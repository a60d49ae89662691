"""Carries libyaml, Jansson, cmocka and Open MPI from a Debian machine to one that lacks them.

The other machine must have the same kind of processor, and a C library at least as new.
"""

import re
import shutil
import subprocess
import sysconfig
from collections.abc import Iterable
from pathlib import Path

SYSTEM = Path("/usr/lib") / (sysconfig.get_config_var("MULTIARCH") or "")
HEADERS = ("yaml.h", "jansson.h", "jansson_config.h", "cmocka.h")
LIBRARIES = ("libyaml.so", "libjansson.so", "libcmocka.so", "libmpi.so")
C_LIBRARY = re.compile(r"(libc|libm|libdl|librt|libutil|libpthread|libresolv)\.so")
# What only the plug-ins for networks and other languages need. One host does without them.
UNWANTED = re.compile(r"lib(fabric|uc[mpst]|ibverbs|psm|infinipath|rdmacm|curl|gfortran|stdc)")


def dependencies(file: Path) -> list[Path]:
    said = subprocess.run(["ldd", file], capture_output=True, text=True, check=True).stdout
    paths = [Path(path) for path in re.findall(r"=> (/\S+)", said)]
    return [path for path in paths if not C_LIBRARY.match(path.name)]


def copy_linked(files: Iterable[Path], folder: Path, bundle: Path) -> None:
    """Copies programs or libraries to `folder`, and the libraries that they need to lib/."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        needed = dependencies(file)
        if any(UNWANTED.match(path.name) for path in needed):
            continue
        shutil.copy(file, folder)
        for path in needed:
            shutil.copy(path, bundle / "lib")


def copy_library(name: str, bundle: Path) -> None:
    """Under the name that the linker looks for, and under the one that the loader does."""
    headers = subprocess.run(["objdump", "-p", SYSTEM / name], capture_output=True, check=True)
    soname = re.findall(r"SONAME +(\S+)", headers.stdout.decode())[0]
    copy_linked([SYSTEM / soname], bundle / "lib", bundle)
    (bundle / "lib" / name).symlink_to(soname)


def prepare(bundle: Path) -> None:
    shutil.rmtree(bundle, ignore_errors=True)
    (bundle / "include").mkdir(parents=True)
    mpi_headers = (SYSTEM / "openmpi/include").glob("mpi[._]*h")
    for header in [*(Path("/usr/include") / name for name in HEADERS), *mpi_headers]:
        shutil.copy(header, bundle / "include")
    for name in LIBRARIES:
        copy_library(name, bundle)
    copy_linked([Path("/usr/bin/orterun"), Path("/usr/bin/orted")], bundle / "bin", bundle)
    copy_linked(SYSTEM.glob("openmpi/lib/openmpi3/*.so"), bundle / "lib/openmpi", bundle)
    copy_linked(SYSTEM.glob("pmix2/lib/pmix/*.so"), bundle / "lib/pmix", bundle)
    shutil.copytree("/usr/share/openmpi", bundle / "share/openmpi", ignore_dangling_symlinks=True)


def cmake_options(bundle: Path) -> list[str]:
    return [
        f"-DCMAKE_PREFIX_PATH={bundle}",
        "-DMPI_SKIP_COMPILER_WRAPPER=ON",
        f"-DMPI_C_HEADER_DIR={bundle}/include",
        "-DMPI_C_LIB_NAMES=mpi",
        f"-DMPI_mpi_LIBRARY={bundle}/lib/libmpi.so",
        f"-DMPIEXEC_EXECUTABLE={bundle}/bin/orterun",
    ]


def environment(bundle: Path, library_path: str | None) -> dict[str, str]:
    return {
        "LD_LIBRARY_PATH": ":".join(filter(None, [f"{bundle}/lib", library_path])),
        "OPAL_PREFIX": f"{bundle}",
        "OPAL_SYSCONFDIR": f"{bundle}/etc",
        "PMIX_PKGLIBDIR": f"{bundle}/lib/pmix",
        "PMIX_SYSCONFDIR": f"{bundle}/etc",
        "OMPI_MCA_mca_base_component_path": f"{bundle}/lib/openmpi",
        "OMPI_MCA_plm": "isolated",  # or it wants ssh
        "HWLOC_PLUGINS_PATH": "/nonexistent",
    }
