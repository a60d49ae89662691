/* A key for all that a kernel's text depends on, so that a block which repeats a thousand times is
 * rendered once. Indexes and cuts are interned, so their addresses stand for them. */
#include <string.h>

#include "emit/kernel.h"

#define ADD(key, field) text_append(key, (const char *)&(field), sizeof(field))

static void add_access(Text *key, const Kernel *kernel, const Access *access) {
    int number = 0;
    while (kernel->operands.items[number].buffer->tensor != access->tensor)
        number++;
    ADD(key, number);
    ADD(key, access->index);
}

static void add_expr(Text *key, const ExprList *exprs, const Expr *expr) {
    int position = 0;
    while (exprs->items[position] != expr)
        position++;
    ADD(key, position);
}

static void add_formulas(Text *key, const Kernel *kernel) {
    const Node *node = &kernel->task->node;
    ExprList exprs = task_exprs(kernel->cx, kernel->task);
    ADD(key, exprs.count);
    FOR_EACH (entry, exprs) {
        Expr leaf = **entry;
        for (int i = 0; i < COUNT_OF(leaf.args) && leaf.args[i]; i++) {
            add_expr(key, &exprs, leaf.args[i]);
            leaf.args[i] = NULL;
        }
        if (leaf.access)
            add_access(key, kernel, leaf.access);
        leaf.access = NULL;
        ADD(key, leaf);
    }
    for (int i = 0; i < node->operand_count; i++)
        add_access(key, kernel, node->operands[i]);
    for (int i = 0; i < node->term_count; i++)
        add_expr(key, &exprs, node->terms[i]);
    for (int i = 0; i < node->store_count; i++) {
        add_access(key, kernel, node->stores[i].access);
        add_expr(key, &exprs, node->stores[i].value);
    }
}

static void add_operand(Text *key, const Operand *operand) {
    const Buffer *buffer = operand->buffer;
    const int traits[] = {(int)buffer->tensor->role, (int)buffer->tensor->dtype,
                          buffer->stream_axis, buffer->wide, tensor_accumulates(buffer->tensor)};
    text_add(key, operand->name);
    text_add(key, buffer->tensor->shape.axes);
    ADD(key, traits);
    ADD(key, buffer->tensor->shape.size);
    ADD(key, buffer->stored);
    ADD(key, buffer->order);
    ADD(key, buffer->stride);
    ADD(key, buffer->period);
}

/* The task is taken whole, less what names its place in the plan, so a new field is in the key. */
Text kernel_likeness(const Kernel *kernel) {
    Text key = {.cx = kernel->cx};
    Task task;
    memcpy(&task, kernel->task, sizeof task);
    task.node.origin = NULL;
    task.position = 0;
    memset((void *)task.node.operands, 0, sizeof task.node.operands);
    memset((void *)task.node.terms, 0, sizeof task.node.terms);
    memset(task.node.stores, 0, sizeof task.node.stores);
    memset(&task.reads, 0, sizeof task.reads);
    memset(&task.layers, 0, sizeof task.layers);
    ADD(&key, task);
    text_append(&key, (const char *)kernel->ranges, (size_t)task.node.var_count * sizeof(Span));
    add_formulas(&key, kernel);
    FOR_EACH (operand, kernel->operands)
        add_operand(&key, operand);
    return key;
}
