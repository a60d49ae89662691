"""Tables outlive the spgen that made them. Those in format1/ are as release 0.2.0 wrote them."""

import codecs
import json

from harness import SOURCE, Case, main

STORED = SOURCE / "tests/tuning/format1"
HOPPER = "--arch=sm_90a"
OPTIONS = {"model": [HOPPER, "--ranks=2", "--backward"], "stream": [HOPPER]}
GONE = "7 x 7 tile"


def stored(name):
    return json.loads((STORED / f"{name}.json").read_text())


class Stored(Case):
    def plan(self, name, table, *words):
        """The kernel of each step that multiplies, and the warning."""
        spec = [STORED / f"{name}.yaml", *OPTIONS[name], *words]
        if table is not None:
            self.write("table", table if isinstance(table, bytes) else json.dumps(table))
            spec.append("--tuning=table")
        steps = json.loads(self.spgen("plan", *spec, "--json").stdout)["steps"]
        kernels = [
            (step["layer"], step["phase"], step["family"], step["tiling"])
            for step in steps
            if step["tiling"]
        ]
        return kernels, self.spgen(*spec, "-o.").stderr

    def families(self, kernels, layer, phase="forward"):
        return {kernel[2] for kernel in kernels if kernel[:2] == (layer, phase)}

    def first_layer_has(self, family, tile, rejected):
        """In today's format."""
        (choice,) = (each for each in stored("stream")["choices"] if "first" in each["layers"][0])
        choice |= {"family": family, "tile": tile or choice["tile"], "rejected": rejected}
        return stored("stream") | {"format": 2, "choices": [choice]}

    def test_every_choice_of_the_release_is_followed(self):
        """If this fails, a name of a layer, family or tile has changed under users' tables."""
        for name in OPTIONS:
            kernels, warning = self.plan(name, (STORED / f"{name}.json").read_bytes())
            self.assertEqual(warning, "")
            self.assertNotEqual(kernels, self.plan(name, None)[0])
            for choice in stored(name)["choices"]:
                label = choice["layers"][0].partition(":")[0]
                tiles = [k[3] for k in kernels if (k[0], k[2]) == (label, choice["family"])]
                self.assertTrue(any(map(choice["tile"].startswith, tiles)), choice)

    def test_a_lost_choice_of_the_release_falls_back_to_the_reference(self):
        for lost in ({"tile": GONE}, {"family": "retired"}):
            table = stored("model")
            for choice in table["choices"]:
                if choice["layers"][0].startswith("out: backward contract"):
                    choice |= lost
            kernels, warning = self.plan("model", table)
            self.assertNotIn("contract_wgmma", self.families(kernels, "out", "backward"))
            self.assertIn("correlate_wgmma", self.families(kernels, "block.conv", "backward"))
            self.assertRegex(warning, "not on offer for 'out'.* Only mma.sync is used for 'out',")

    def test_what_the_release_avoided_stays_away_on_other_ranks(self):
        untuned, _ = self.plan("stream", None, "--ranks=2")
        kernels, warning = self.plan("stream", stored("stream"), "--ranks=2")
        self.assertEqual(self.families(untuned, "twice"), {"contract_wgmma"})
        self.assertEqual({family for _, _, family, _ in kernels}, {"contract"})
        self.assertRegex(warning, "rank count of 1, not 2.* for 'first' and 4 more, since")

    def test_choices_for_true_f32_do_not_bind_tf32(self):
        table = json.loads(json.dumps(stored("stream")).replace("bf16", "f32"))
        kernels, warning = self.plan("stream", table, "--dtype=f32", "--tf32")
        self.assertEqual(kernels, self.plan("stream", None, "--dtype=f32", "--tf32")[0])
        self.assertEqual(self.families(kernels, "twice"), {"contract_wgmma"})
        self.assertIn("lacks 5 of its 5 layers", warning)

    def test_a_table_for_wgmma_serves_the_card_without_it(self):
        kernels, warning = self.plan("stream", stored("stream"), "--arch=sm_90")
        self.assertEqual((kernels, warning), self.plan("stream", stored("stream")))
        kernels, warning = self.plan("model", stored("model"), "--arch=sm_90")
        self.assertRegex(warning, r"not on offer for '\S+' and 2 more, so the planner chooses.$")

    def test_a_lost_choice_falls_back_only_after_a_rejection(self):
        kernels, warning = self.plan("stream", self.first_layer_has("contract_wgmma", GONE, []))
        self.assertEqual(kernels, self.plan("stream", None)[0])
        self.assertRegex(warning, "not on offer for 'first', so the planner chooses.$")

        rejected = [{"family": "contract_wgmma", "tile": "8 x 8 tile"}]
        table = self.first_layer_has("contract_wgmma", GONE, rejected)
        resized = json.loads(json.dumps(table).replace("x8x8x", "x9x9x"))
        for each, words in ((table, []), (table, ["--ranks=2"]), (resized, [])):
            kernels, warning = self.plan("stream", each, *words)
            self.assertEqual(self.families(kernels, "first"), {"contract"})
            self.assertEqual(self.families(kernels, "twice"), {"contract_wgmma"})
            self.assertIn("Only mma.sync is used for 'first', since", warning)

    def test_a_rejected_tile_on_mma_sync_is_passed_over(self):
        table = self.first_layer_has("contract", None, [])
        planned = table["choices"][0]["tile"]
        self.assertEqual(self.plan("stream", table)[1], "")
        table = self.first_layer_has("contract", GONE, [{"family": "contract", "tile": planned}])
        (_, _, family, tile), *_ = self.plan("stream", table)[0]
        self.assertEqual(family, "contract")
        self.assertFalse(planned.startswith(tile))

    def test_tables_as_people_save_them(self):
        text = (STORED / "stream.json").read_text()
        expected = self.plan("stream", text.encode())
        for saved in (
            codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
            text.encode("utf-16"),
            json.dumps(stored("stream") | {"ranks": 1.0, "note": "ours"}, sort_keys=True).encode(),
        ):
            self.assertEqual(self.plan("stream", saved), expected)

    def test_bad_tables(self):
        table = stored("stream")
        choice = table["choices"][0]
        for content, saying in (
            ('{\n "spgen": ,', r"bad:2:11: error: a tuning table is JSON"),
            ("", "a tuning table is JSON"),
            ("<html>", "an HTML page"),
            (b'{"spgen": "\xe9"}', "bad:1:12: .*not UTF-8"),
            ([], "not a table from spgen tune"),
            ({"format": 3}, "of format 3, and this spgen reads formats 1 to 2"),
            (table | {"format": "2"}, "'format' must be a whole number"),
            (table | {"ranks": 1.5}, "'ranks' must be a whole number"),
            (table | {"choices": [choice, {}]}, "in choice 2: 'family' must be text"),
            (table | {"choices": [choice | {"layers": [1]}]}, "'layers' must be a list of names"),
            (table | {"choices": [choice | {"rejected": [7]}]}, "choice 1: in rejection 1: 'fam"),
        ):
            self.write("bad", content if isinstance(content, str | bytes) else json.dumps(content))
            self.refused("plan", "filters.yaml", "--tuning=bad", saying=saying)
        self.refused("plan", "filters.yaml", "--tuning=absent", saying="cannot read.*absent")
        self.refused("plan", "filters.yaml", "--tuning=.", saying="cannot read.*directory")


if __name__ == "__main__":
    main()
