"""spgen.Model on one rank."""

import copy
import gc
import json
import os
import struct
import subprocess
import sys
import tempfile
from collections import OrderedDict
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import spgen
from spgen import _checkpoint
from support import DEVICE, ECHO, SMOOTHER, Case, Echo, Smoother, lines_run, main, random

NORMED_CONVOLUTION = spgen.Spec("""
inputs: {x: {axes: NCHW, shape: [1, 8, 6, 9]}}
layers:
  - {name: norm, op: group_norm, num_groups: 2}
  - silu
  - {name: conv, op: conv2d, out_channels: 8, kernel_size: 3, padding: 1}
""")


def normed_convolution():
    nn = torch.nn
    layers = {"norm": nn.GroupNorm(2, 8), "act": nn.SiLU(), "conv": nn.Conv2d(8, 8, 3, 1, 1)}
    return nn.Sequential(OrderedDict(layers)).to(DEVICE).requires_grad_(False)


class WithSmoother(Case):
    def setUp(self):
        super().setUp()
        self.module = Smoother().to(DEVICE)
        self.model = spgen.Model(SMOOTHER, self.module)

    def check(self, x, model=None):
        self.assert_close((model or self.model)(x)["y"], self.module(x))


class Forward(WithSmoother):
    def test_any_shape_batch_and_strides(self):
        self.check(random(1, 3, 12, 8))
        self.check(random(2, 3, 5, 9).transpose(2, 3))
        self.check(random(1 + 3 * 12 * 8)[1:].view(1, 3, 12, 8))
        x = random(1, 3, 12, 8)
        self.assert_close(self.model(x=x)["y"], self.module(x))
        self.assertIn("conv2d + silu", self.model.explain())

    def test_dtype_is_that_of_the_input_or_of_autocast(self):
        x = random(1, 3, 12, 8)
        want = self.module(x).bfloat16()
        self.assert_close(self.model(x.bfloat16())["y"], want, 2e-2)
        with torch.autocast(DEVICE, torch.bfloat16):
            self.assert_close(self.model(x)["y"], want, 2e-2)
        self.check(x)

    def test_winograd_gives_way_to_values_that_are_too_small_for_it(self):
        module, x = normed_convolution(), random(1, 8, 6, 9)
        module.conv.bias.zero_()
        model = spgen.Model(NORMED_CONVOLUTION, module, conv="4x4")
        with self.assertWarnsRegex(UserWarning, "conv2d 'conv' .* ran again with conv='direct'"):
            (result,) = model((1e-20 * x).bfloat16()).values()
        self.assert_close(1e17 * result, (1e17 * module(1e-20 * x)).bfloat16(), 3e-2)
        model(x.bfloat16())
        self.assertIn("conv2d by 4x4", model.explain())

        unchecked = spgen.Model(NORMED_CONVOLUTION, module, conv="4x4", checks=False)
        unchecked(x.bfloat16())
        for later in unchecked, model:
            with self.assertRaisesRegex(spgen.ArgumentError, "results of that call are NaN"):
                unchecked((1e-20 * x).bfloat16())
                later(x.bfloat16())

    def test_winograd_follows_the_norms_weights(self):
        module = normed_convolution()
        model = spgen.Model(NORMED_CONVOLUTION, module, conv="4x4")
        x = random(1, 8, 6, 9)
        for gain in 1, 1e6:
            module.norm.weight.fill_(gain)
            (result,) = model(x.bfloat16()).values()
            self.assert_close(result / gain, (module(x) / gain).bfloat16(), 3e-2)
        self.assertIn("conv2d by 4x4", model.explain())
        with self.assertRaisesRegex(ValueError, "conv takes auto"):
            spgen.Model(NORMED_CONVOLUTION, module, conv="fast")

    def test_plans_are_bounded_and_cost_no_memory(self):
        model = spgen.Model(SMOOTHER, self.module, max_plans=2)
        alone = spgen.Model(SMOOTHER, self.module)
        alone(random(1, 3, 40, 8))
        for height in (12, 40, 13, 14, 12):
            self.check(random(1, 3, height, 8), model)
        self.assertEqual(spgen.stats(model)["memory_bytes"], spgen.stats(alone)["memory_bytes"])
        self.assertEqual(spgen.stats(model)["plans"], 5)
        points = 8 * (12 + 40 + 13 + 14 + 12)
        self.assertEqual(spgen.stats(model)["flops"], 2 * points * (27 * 8 + 8 * 3))
        self.check(random(1, 3, 14, 8), model)
        self.assertEqual(spgen.stats(model)["plans"], 5)

    def test_workspace_is_free_between_calls(self):
        gc.disable()
        self.addCleanup(gc.enable)
        self.check(random(1, 3, 12, 8))
        self.assertEqual(self.model._ledger.meter.held, 0)
        self.assertGreater(spgen.stats(self.model)["memory_bytes"], 0)

    def test_first_call_says_what_it_compiles(self):
        spec = "inputs: {x: {axes: C, shape: [8]}}\nlayers: [relu]"
        script = f"import spgen, torch; model = spgen.Model(spgen.Spec({spec!r}, 'bend.yaml'))\n"
        script += f"for _ in range(2): model(torch.zeros(8, device='{DEVICE}'))"
        with tempfile.TemporaryDirectory() as folder:
            env = os.environ | {"SPGEN_CACHE": folder}
            done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True)
        self.assertEqual((done.returncode, done.stdout), (0, b""), done.stderr)
        self.assertEqual(done.stderr.count(b"spgen: compiling 1 kernel of bend for"), 1)

    def test_bad_calls_are_refused_and_do_no_harm(self):
        x = random(1, 3, 12, 8)
        counter = spgen.Spec("inputs: {n: {axes: C, shape: [8], dtype: i32}}\nlayers: [identity]")
        for saying, call in {
            "the inputs are x": lambda: self.model(x, x),
            "but the call has 0 by position, z": lambda: self.model(z=x),
            "the axes NCHW": lambda: self.model(x[0]),
            "tensor of floats": lambda: self.model(x.long()),
            "not in torch.float64": lambda: self.model(x.double()),
            "widen.weight": lambda: self.model(random(1, 4, 12, 8)),
            "smoother.yaml:4:": lambda: self.model(x[:0]),
            "too large for torch.int32": lambda: spgen.Model(counter)(x[0, 0, 0].long() + 2**40),
            "no 'stream'": lambda: self.model.stream(x),
            "no param 'wid'": lambda: spgen.Model(SMOOTHER, params={"wid": 3}),
            "absent.yaml": lambda: spgen.Model("absent.yaml"),
        }.items():
            with self.subTest(saying), self.refused(saying):
                call()
        self.check(x)


class Weights(WithSmoother):
    def test_changes_are_followed(self):
        x, other = random(1, 3, 12, 8), random(1, 3, 7, 8)
        widen = self.module.widen
        self.check(x)
        self.check(other)
        for change in (
            lambda: widen.weight[3, 1, 2].add_(1),
            lambda: widen.weight.data.neg_(),
            lambda: self.module.load_state_dict(Smoother().state_dict()),
            lambda: setattr(widen, "bias", torch.nn.Parameter(random(8))),
            lambda: self.module.to(memory_format=torch.channels_last),
            lambda: widen.weight.data[0, 0, 0, 1].add_(1),
            lambda: setattr(self.module, "narrow", torch.nn.Conv2d(8, 3, 1).to(DEVICE)),
            lambda: setattr(widen.weight, "data", widen.weight.contiguous()),
            lambda: setattr(widen.weight, "data", widen.weight.mT),
            lambda: setattr(widen.bias, "data", random(9)[1:]),
            lambda: spgen.refresh(self.model),
        ):
            change()
            self.check(x)
            self.check(other)
        self.check(random(1, 3, 9, 8))

    def test_they_are_read_where_they_lie(self):
        wide = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8))).to(DEVICE)
        text = "inputs: {x: {axes: SC, shape: [4, 256]}}\nlayers:\n"
        text += "".join(f"- {{name: '{i}', op: linear}}\n" for i in range(8))
        model, x = spgen.Model(spgen.Spec(text), wide), random(4, 256)
        self.assert_close(model(x)["output"], wide(x))
        self.assertLess(spgen.stats(model)["memory_bytes"], 2 * wide[0].weight.nbytes)

    def test_any_dtype(self):
        x = random(1, 3, 12, 8)
        for dtype in (torch.float64, torch.bfloat16):
            self.module.to(dtype)
            got = self.model(x)["y"]
            self.assert_close(got, self.module.float()(x))

    def test_a_warm_call_runs_no_python_for_each(self):
        def calls_with(layers):
            net = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(layers)))
            text = "inputs: {x: {axes: SC, shape: [4, 8]}}\n"
            text += f"layers: [{{name: net, op: linear, repeat: {layers}}}]"
            model = spgen.Model(spgen.Spec(text), torch.nn.ModuleDict({"net": net}).to(DEVICE))
            return lines_run(partial(model, random(4, 8)))

        self.assertEqual(calls_with(2), calls_with(20))

    def test_inference_tensors(self):
        with torch.inference_mode():
            self.module = Smoother().to(DEVICE)
            model = spgen.Model(SMOOTHER, self.module)
            self.check(random(1, 3, 12, 8), model)
            self.module.narrow.weight.mul_(2)
            self.check(random(1, 3, 12, 8), model)

    def test_a_weight_that_goes_is_an_error(self):
        self.check(random(1, 3, 12, 8))
        self.module.widen.to("meta")
        with self.refused("'widen.* has no value"):
            self.model(random(1, 3, 12, 8))
        self.module.widen = torch.nn.Conv2d(8, 3, 3).to(DEVICE)
        with self.refused(r"'widen.weight' has the shape \[3, 8, 3, 3\]"):
            self.model(random(1, 3, 12, 8))
        self.module.widen.weight = None
        with self.refused("widen.weight"):
            self.model(random(1, 3, 12, 8))
        del self.module.widen
        with self.refused("widen.weight"):
            self.model(random(1, 3, 12, 8))
        self.module.widen = Smoother().widen.to(DEVICE)
        self.check(random(1, 3, 12, 8))

    def test_a_file(self):
        header, data = {}, b""
        for key, value in self.module.state_dict().items():
            packed = struct.pack(f"<{value.numel()}f", *value.flatten().tolist())
            offsets = [len(data), len(data := data + packed)]
            header[key] = {"dtype": "F32", "shape": list(value.shape), "data_offsets": offsets}
        with tempfile.TemporaryDirectory() as folder:
            for padding in range(2):  # one of them leaves the data unaligned
                text = json.dumps(header).encode() + b" " * padding
                path = Path(folder) / f"{padding}.safetensors"
                path.write_bytes(struct.pack("<Q", len(text)) + text + data)
                model = spgen.Model(SMOOTHER, path)
                gc.collect()
                self.check(random(1, 3, 12, 8), model)
                with mock.patch.object(_checkpoint, "_copy_of", side_effect=AssertionError):
                    self.check(random(1, 3, 7, 8), model)

    def test_other_names(self):
        spec = spgen.Spec(SMOOTHER.text + "other_names: {old: {widen: first}}")
        renamed = torch.nn.ModuleDict({"first": self.module.widen, "narrow": self.module.narrow})
        model, x = spgen.Model(spec, renamed), random(1, 3, 12, 8)
        self.check(x, model)
        renamed.first.weight.mul_(2)
        self.check(x, model)
        with torch.enable_grad():
            losses = model(x)["y"].square().sum(), self.module(x).square().sum()
            self.assert_gradients(*losses, list(renamed.parameters()))

    def test_weight_norm_and_fp8(self):
        x, widen = random(1, 3, 12, 8), self.module.widen
        small = widen.weight.to(torch.float8_e4m3fn)
        stored = self.module.state_dict() | {"widen.weight": small}
        stored["widen.weight_scale"] = torch.tensor(3.0)
        widen.weight.copy_(3 * small.float())
        self.check(x, spgen.Model(SMOOTHER, stored))
        torch.nn.utils.parametrizations.weight_norm(widen)
        for _ in range(2):
            widen.parametrizations.weight.original0.mul_(2)
            self.check(x)
        with torch.enable_grad():
            losses = self.model(x)["y"].square().sum(), self.module(x).square().sum()
            self.assert_gradients(*losses, list(self.module.parameters()))

    def test_fp8_with_a_scale_for_each_block_or_with_none(self):
        x, widen = random(1, 3, 12, 8), self.module.widen
        small, scale = widen.weight.to(torch.float8_e5m2), random(4, 2)
        stored = self.module.state_dict() | {"widen.weight": small}
        model = spgen.Model(SMOOTHER, stored)
        widen.weight.copy_(small)
        self.check(x, model)
        stored["widen.weight_scale"] = scale
        widen.weight.mul_(scale.repeat_interleave(2, 0)[:, [0, 0, 1], None, None])
        self.check(x, model)

    def test_a_copy_has_its_own(self):
        x = random(1, 3, 12, 8)
        self.check(x)
        module, twin = copy.deepcopy((self.module, self.model))
        module.narrow.bias.add_(1)
        self.assert_close(twin(x)["y"], module(x))
        self.check(x)


class Autograd(WithSmoother):
    def test_gradients(self):
        torch.set_grad_enabled(True)
        first, second = (random(1, 3, 12, 8).requires_grad_() for _ in range(2))
        tensors = [first, *self.module.parameters()]
        for model in (self.model, spgen.Model(SMOOTHER, self.module, recompute=True)):
            ours, theirs = (lambda x, model=model: model(x)["y"]), self.module
            self.assert_gradients(ours(first).square().sum(), theirs(first).square().sum(), tensors)
            both = [(call(first) * call(second)).sum() for call in (ours, theirs)]
            self.assert_gradients(*both, [second, *tensors])

    def test_activations_are_kept_and_what_is_frozen_costs_nothing(self):
        torch.set_grad_enabled(True)
        self.module.widen.requires_grad_(False)
        self.model(random(1, 3, 12, 8))["y"].sum().backward()
        self.assertIsNone(self.module.widen.weight.grad)
        self.assert_close(self.module.narrow.bias.grad, torch.full([3], 96.0, device=DEVICE))
        self.assertEqual(spgen.stats(self.model)["flops"], 2 * 96 * (27 * 8 + 2 * 8 * 3))

    def test_a_weight_changed_before_backward_is_an_error(self):
        with torch.enable_grad():
            loss = self.model(random(1, 3, 12, 8))["y"].sum()
        self.module.widen.weight.add_(1)
        with self.assertRaisesRegex(RuntimeError, "inplace"):
            loss.backward()


class Streams(Case):
    def setUp(self):
        super().setUp()
        self.module = Echo().to(DEVICE)
        self.model = spgen.Model(ECHO, self.module)
        self.x, self.gain = random(1, 2, 9, 6), random(2)

    def check(self, chunks, x):
        chunks = [chunk["output"] for chunk in chunks]
        self.assertEqual([chunk.shape[2] for chunk in chunks], [1, 2, 2, 2, 2])
        self.assert_close(torch.cat(chunks, 2), self.module(x, self.gain))

    def test_whole_inputs_or_chunks_of_any_length(self):
        self.check(self.model.stream(self.x, self.gain), self.x)
        self.check(self.model.stream(iter(self.x.split([4, 1, 1, 3], 2)), gain=self.gain), self.x)
        with self.refused("1 positions of 'x' left over"):
            list(self.model.stream([self.x[:, :, :4]], gain=self.gain))

    def test_one_that_looks_ahead_gives_the_rest_at_its_end(self):
        conv = torch.nn.Conv1d(2, 3, 5, padding=2).to(DEVICE)
        text = """
          inputs: {x: {axes: NCT, shape: [1, 2, 6]}}
          stream: {axis: T, step: 3}
          layers: [{name: conv, op: conv1d, out_channels: 3, kernel_size: 5, padding: 2}]
        """
        model = spgen.Model(spgen.Spec(text), torch.nn.ModuleDict({"conv": conv}))
        x = random(1, 2, 12)
        chunks = [chunk["output"] for chunk in model.stream(iter(x.split(5, 2)))]
        self.assertEqual([chunk.shape[2] for chunk in chunks], [1, 3, 3, 3, 2])
        self.assert_close(torch.cat(chunks, 2), conv(x))

    def test_streams_and_calls_may_interleave(self):
        other = random(1, 2, 9, 6)
        pairs = []
        for pair in zip(*(self.model.stream(x, self.gain) for x in (self.x, other)), strict=True):
            pairs.append(pair)
            self.assert_close(self.model(other, self.gain)["output"], self.module(other, self.gain))
        self.check([first for first, _ in pairs], self.x)
        self.check([second for _, second in pairs], other)


if __name__ == "__main__":
    main()
