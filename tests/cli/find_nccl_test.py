"""FindNCCL.cmake, on a machine whose only NCCL is laid out as pip's."""

import sys

from harness import SOURCE, Case, execute, main

PROJECT = f"""cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES NONE)
set(CMAKE_MODULE_PATH "{SOURCE}/cmake")
foreach(place CMAKE_ENVIRONMENT CMAKE_SYSTEM SYSTEM_ENVIRONMENT)
  set(CMAKE_FIND_USE_${{place}}_PATH OFF)
endforeach()
find_package(NCCL 2.18 REQUIRED)
"""


class FindNccl(Case):
    def find(self, minor, *options, status=0):
        numbers = {"MAJOR": 2, "MINOR": minor, "PATCH": 5}
        header = "".join(f"#define NCCL_{name} {value}\n" for name, value in numbers.items())
        self.write("site/nvidia/nccl/include/nccl.h", header)
        self.write("site/nvidia/nccl/lib/libnccl.so.2", "")
        source = self.write("user/CMakeLists.txt", PROJECT).parent
        words = ["cmake", "-S", source, "-B", self.folder / "build", *options]
        env = {"PYTHONPATH": self.folder / "site", "NCCL_ROOT": ""}
        done = execute(*words, env=env, status=status)
        return " ".join((done.stdout + done.stderr).split())

    def test_through_python(self):
        said = self.find(27, f"-DNCCL_PYTHON={sys.executable}")
        self.assertIn('site/nvidia/nccl/lib/libnccl.so.2 (found suitable version "2.27.5"', said)

    def test_under_a_root(self):
        said = self.find(18, f"-DNCCL_ROOT={self.folder}/site/nvidia/nccl")
        self.assertIn("site/nvidia/nccl/lib/libnccl.so.2 (found suitable", said)

    def test_too_old(self):
        said = self.find(17, f"-DNCCL_PYTHON={sys.executable}", status=1)
        self.assertIn('unsuitable version "2.17.5"', said)


if __name__ == "__main__":
    main()
