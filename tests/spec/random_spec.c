#include "random_spec.h"

#include <string.h>

#include "dice.h"
#include "spec/spec.h"

enum { MAX_ELEMENTS = 1500 };

static const char *const patterns[] = {
    "op: conv2d, out_channels: <#|2 * #>, kernel_size: [#, #], stride: [<1|#>, <1|2>], "
    "dilation: [<1|#>, 1], padding: [[# - 1, # - 1], # - 1], groups: <1|1|2>, bias: <true|false>, "
    "padding_mode: [<zeros|replicate|reflect|circular>, <zeros|circular>]",
    "op: conv1d, over: <H|W>, out_channels: <C|2 * C>, groups: <1|C>, kernel_size: #, "
    "stride: <1|2>, causal: true, padding_mode: <zeros|replicate>",
    "op: conv_transpose2d, out_channels: <#|C>, kernel_size: [#, #], stride: [#, <1|2>], "
    "dilation: [<1|#>, 1], padding: [# - 1, 0], output_padding: [<0|1>, 0], groups: <1|2|C>",
    "op: linear, out_features: <#|2 * #>, parallel: <none|column|row>",
    "op: <max|avg>_pool2d, kernel_size: [#, #], stride: [#, <1|2>], padding: [<0|1>, 0]",
    "op: upsample, scale_factor: [<1|2|3>, <1|2>], mode: <nearest|linear>",
    "op: pad, padding: {<H|W|C>: [# - 1, # - 2]}, padding_mode: <zeros|replicate|reflect|circular>",
    "op: rearrange, pattern: '<C(ca)|C(ac)> -> N C(c) <H(Ha) W|H(W) W(aH)>', sizes: {a: <1|2>}",
    "op: <depth_to_space|space_to_depth>, factor: {H: <2|3>, W: <1|2>}, order: <CHW|WHC>",
    "op: group_norm, num_groups: <1|2|C>, over: <HW|HW|H>, eps: 0.01",
    "op: <layer|rms>_norm, heads: <1|2>, eps: 0.01",
    "op: batch_norm",
    "op: attention, from: [$label, $label, $label], heads: <1|2>, over: <HW|H|W>, causal: "
    "<false|true|H>, "
    "strategy: <gather|ulysses|ring>",
    "op: <add|sub|mul>, from: [$label, $label]",
    "op: <silu|relu|tanh|sigmoid|gelu|leaky_relu>",
    "op: slice, dim: <C|H|W>, start: # - 2, stop: <null|-1|# + 2>",
    "op: concat, from: [$label, $label], dim: <N|C|H|W>",
    "op: mean, over: <H|W|HW|C>",
    "op: <gather|shard, dim: H|shard, dim: W>",
};

static void load_if_small(Context *cx, void *text) {
    const Graph *graph = spec_load_bytes(cx, "random.yaml", text, strlen(text), NULL, NULL);
    FOR_EACH (tensor, graph->tensors)
        if (shape_elements(&(*tensor)->shape) > MAX_ELEMENTS)
            fail(cx, "too large");
}

const char *random_spec(Context *cx, uint64_t seed, int layer_count) {
    Dice dice = {cx, .seed = seed};
    const char *spec = fill_in(
        &dice, "inputs: {x: {axes: NCHW, shape: [<1|2>, <#|2 * #>, <#|# * #>, # + # - 1]}}\n"
               "layers:\n");
    const char *labels = "x";
    dice_define(&dice, "label", labels);
    for (int layer = 0; layer < layer_count;) {
        const char *keys = fill_in(&dice, patterns[roll(&dice, COUNT_OF(patterns))]);
        const char *from = strstr(keys, "from") ? "" : fill_in(&dice, ", from: $label");
        char *longer = format(cx, "%s  - {name: l%d, %s%s}\n", spec, layer, keys, from);
        if (!context_try(cx, load_if_small, longer))
            continue;
        spec = longer;
        labels = format(cx, "%s|l%d", labels, layer);
        dice_define(&dice, "label", format(cx, "<l%d|<%s>>", layer++, labels));
    }
    return format(cx, "%s%s", spec, fill_in(&dice, "outputs: {last: {}, other: {from: $label}}\n"));
}
