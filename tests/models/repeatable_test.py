"""The text of the shipped specs depends on the spec alone."""

import re
import shutil
import time

from cases import SPECS
from harness import SOURCE, SPGEN, Case, execute, main

DATE_OR_PATH = re.compile(rf"\d\d:\d\d:\d\d|\d{{4}}-\d\d-\d\d|{time.strftime('%b')} +\d|[ \"(]/\w")


class Repeatable(Case):
    def text(self, spec, name, **how):
        execute(SPGEN, spec, "-o", self.folder / name, **how)
        return "".join((self.folder / name / file).read_text() for file in self.files(name))

    def test_two_generations_are_identical(self):
        moved = shutil.copytree(SPECS, self.folder / "moved")
        for spec in sorted(SPECS.glob("*.yaml")):
            with self.subTest(spec.stem):
                text = self.text(spec, f"first/{spec.stem}")
                elsewhere = {"folder": moved, "env": {"TZ": "UTC-14", "MALLOC_PERTURB_": 165}}
                self.assertTrue(text == self.text(spec.name, f"second/{spec.stem}", **elsewhere))
                self.assertNotIn(str(SOURCE), text)
                self.assertIsNone(DATE_OR_PATH.search(text))


if __name__ == "__main__":
    main()
