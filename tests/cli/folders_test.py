"""The generator's folders include only those before them, in the order that the docs give."""

import re

from harness import SOURCE, Case, main

GENERATOR = SOURCE / "generator"


class Folders(Case):
    def test_there_is_no_cycle(self):
        table = (SOURCE / "docs/architecture.md").read_text()
        order = re.findall(r"^\| `generator/(\w+)`", table, re.M)
        folders = {path.name for path in GENERATOR.iterdir() if path.is_dir()} - {"include"}
        self.assertEqual(set(order), folders)
        backwards = [
            f"{path.relative_to(GENERATOR)} includes {other}/"
            for place, folder in enumerate(order)
            for path in (GENERATOR / folder).rglob("*.[ch]")
            for other in re.findall(r'^#include "(\w+)/', path.read_text(), re.M)
            if other in order[place + 1 :]
        ]
        self.assertEqual(backwards, [])


if __name__ == "__main__":
    main()
