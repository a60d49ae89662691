/* How large a spec may be. docs/limits.md states the same numbers. */
#ifndef SPGEN_SPEC_LIMITS_H
#define SPGEN_SPEC_LIMITS_H

enum {
    MAX_SPEC_BYTES = 4 << 20, /* with all that it includes */
    MAX_SPEC_FILES = 64,
    MAX_YAML_VALUES = 500000, /* an alias counts as all that it stands for */
    BYTES_PER_VALUE = 16,     /* long text counts as many values */
    MAX_TEXTS = 4096,         /* in one list of labels or paths */
    MAX_NESTING = 64,         /* of YAML, of brackets, and of block uses */
    MAX_TEXT_BYTES = 1024,    /* an expression, a name or a path */
    MAX_NAME_BYTES = 100,     /* the prefix of generated files and symbols */
    MAX_LAYERS = 50000,       /* after expansion; block uses and skipped layers count */
    MAX_NODES = 60000,        /* of the forward graph */
    MAX_WORK = 2000000,       /* steps of all expressions, labels and list entries */
    MAX_PORTS = 1024,         /* inputs, and outputs */
    MAX_SPEC_AXES = 6,
    MAX_AXIS_SIZE = 0x7fffffff,
    MAX_WINDOW = 1 << 20,       /* a kernel size, stride, dilation or factor */
    MAX_BAND_ENTRIES = 1 << 20, /* the weights that resize one axis */
    MAX_FORMULA_STEPS = 200,    /* distinct subexpressions */
    MAX_RANKS = 4096,
};

#endif
