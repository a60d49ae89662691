/* The calls of a training loop, on two ranks. `frozen` is `learner` with its first layer frozen. */
#include "frozen.h"
#include "learner.h"
#include "support.h"
#include "wide_learner.h"

#include <spgen/sim.h>

enum { X, Y, WEIGHTS = learner_weight_gradient_count };

typedef struct {
    const sp_program *program;
    sp_model *model;
    Buffer y, x_gradient, weight_gradients[WEIGHTS];
    const char *names[WEIGHTS];
    int trained;
} Trainer;

typedef struct {
    Values y, x_gradient, weight_gradients[WEIGHTS];
} Results;

static Trainer create_trainer(const sp_program *program, uint64_t seed) {
    Trainer trainer = {.program = program, .model = seeded_model(program, world, seed)};
    trainer.y = blank_port(program, Y, world);
    trainer.x_gradient = blank_port(program, X, world);
    const sp_signature *signature = sp_program_signature(program);
    for (int port = 0; port < signature->port_count; port++) {
        if (signature->ports[port].kind != SP_PORT_WEIGHT_GRADIENT)
            continue;
        trainer.names[trainer.trained] = signature->ports[port].name;
        trainer.weight_gradients[trainer.trained++] = blank_port(program, port, world);
    }
    return trainer;
}

static void forward(const Trainer *trainer, uint64_t batch) {
    const void *x = upload(random_values(trainer->program, X, batch)).data;
    bool is_frozen = trainer->program == frozen_program();
    assert_ok(
        (is_frozen ? frozen_forward : learner_forward)(trainer->model, x, trainer->y.data, stream));
}

static sp_status backward(const Trainer *trainer, uint64_t batch, bool accumulate) {
    const void *y_gradient = upload(random_values(trainer->program, Y, ~batch)).data;
    float *pointers[WEIGHTS] = {0};
    for (int i = 0; i < trainer->trained; i++)
        pointers[i] = trainer->weight_gradients[i].data;
    bool is_frozen = trainer->program == frozen_program();
    return (is_frozen ? frozen_backward : learner_backward)(
        trainer->model, y_gradient, trainer->x_gradient.data, pointers, accumulate, stream);
}

static Results train(const Trainer *trainer, uint64_t batch, bool accumulate) {
    forward(trainer, batch);
    assert_ok(backward(trainer, batch, accumulate));
    Results results = {.y = download(trainer->y, world),
                       .x_gradient = download(trainer->x_gradient, world)};
    for (int i = 0; i < trainer->trained; i++)
        results.weight_gradients[i] = download(trainer->weight_gradients[i], world);
    return results;
}

static Results train_anew(uint64_t seed, uint64_t batch) {
    Trainer trainer = create_trainer(learner_program(), seed);
    Results results = train(&trainer, batch, false);
    learner_destroy(trainer.model);
    return results;
}

static void assert_same_results(Results a, Results b) {
    assert_true(same_bits(a.y, b.y));
    assert_true(same_bits(a.x_gradient, b.x_gradient));
    for (int i = 0; i < WEIGHTS; i++)
        assert_true(same_bits(a.weight_gradients[i], b.weight_gradients[i]));
}

TEST(every_run_gives_the_same_bits) {
    Results first = train_anew(0, 1);
    Trainer trainer = create_trainer(learner_program(), 0);
    for (uint64_t seed = 1; seed <= 8; seed++) {
        sp_sim_seed(seed);
        assert_same_results(train(&trainer, 1, false), first);
    }
    learner_destroy(trainer.model);
}

TEST(only_the_gradients_of_weights_accumulate) {
    Results second = train_anew(0, 2);
    Trainer trainer = create_trainer(learner_program(), 0);
    Results sum = train(&trainer, 1, false), both = train(&trainer, 2, true);
    assert_true(same_bits(both.x_gradient, second.x_gradient));
    for (int w = 0; w < WEIGHTS; w++) {
        for (int64_t i = 0; i < sum.weight_gradients[w].count; i++)
            sum.weight_gradients[w].values[i] += second.weight_gradients[w].values[i];
        assert_close(both.weight_gradients[w], sum.weight_gradients[w]);
    }
    learner_destroy(trainer.model);
}

TEST(gradients_from_cublaslt_accumulate_too) {
    const sp_program *program = wide_learner_program();
    Trainer trainer = create_trainer(program, 0);
    float *const gradients[] = {trainer.weight_gradients[0].data};
    const void *x = upload(random_values(program, X, 1)).data;
    const void *y_gradient = upload(random_values(program, Y, 2)).data;
    Values sums[2];
    for (int pass = 0; pass < 2; pass++) {
        assert_ok(wide_learner_forward(trainer.model, x, trainer.y.data, stream));
        assert_ok(wide_learner_backward(trainer.model, y_gradient, trainer.x_gradient.data,
                                        gradients, pass, stream));
        sums[pass] = download(trainer.weight_gradients[0], world);
    }
    assert_false(same_bits(sums[1], sums[0]));
    for (int64_t i = 0; i < sums[0].count; i++)
        sums[0].values[i] *= 2;
    assert_true(same_bits(sums[1], sums[0]));
    wide_learner_destroy(trainer.model);
}

static void set_weights(learner *model, uint64_t seed, bool broadcast) {
    const sp_signature *signature = sp_program_signature(learner_program());
    for (int i = 0; i < signature->weight_count; i++) {
        const sp_weight *weight = &signature->weights[i];
        void *values = upload(weight_values(weight, seed)).data;
        assert_ok(learner_set_weight(model, weight->key, values, broadcast, stream));
    }
}

TEST(setting_weights_equals_loading_them) {
    Trainer trainer = create_trainer(learner_program(), 0);
    Results before = train(&trainer, 1, false);
    set_weights(trainer.model, 1, false);
    Results after = train(&trainer, 1, false);
    assert_false(same_bits(after.y, before.y));
    assert_same_results(after, train_anew(1, 1));
    learner_destroy(trainer.model);
}

TEST(a_broadcast_sets_the_weights_of_the_first_rank) {
    uint64_t own_seed = 1 + (uint64_t)sp_comm_rank(world);
    Results expected = train_anew(1, 1);
    Trainer trainer = create_trainer(learner_program(), 0);
    set_weights(trainer.model, own_seed, false);
    assert_false(same_bits(train(&trainer, 1, false).y, expected.y));
    set_weights(trainer.model, own_seed, true);
    assert_same_results(train(&trainer, 1, false), expected);
    learner_destroy(trainer.model);
}

TEST(calls_out_of_order_are_errors) {
    Trainer trainer = create_trainer(learner_program(), 0);
    assert_fails(backward(&trainer, 1, false), SP_ERROR_ARGUMENT, "needs a forward pass");
    train(&trainer, 1, false);
    assert_fails(backward(&trainer, 1, false), SP_ERROR_ARGUMENT, "needs a forward pass");
    forward(&trainer, 1);
    set_weights(trainer.model, 1, false);
    assert_fails(backward(&trainer, 1, false), SP_ERROR_ARGUMENT, "no weight set since");
    assert_fails(learner_set_weight(trainer.model, "lost.weight", trainer.y.data, false, stream),
                 SP_ERROR_WEIGHTS, "no weight 'lost.weight'");
    assert_ok(sp_comm_synchronize(world, stream));
    learner_destroy(trainer.model);
}

static int gradient_named(const Trainer *trainer, const char *name) {
    int i = 0;
    while (i < trainer->trained && strcmp(trainer->names[i], name) != 0)
        i++;
    require(i < trainer->trained, "there is no %s", name);
    return i;
}

TEST(frozen_weights_save_work_and_change_no_other_gradient) {
    Trainer all = create_trainer(learner_program(), 0), some = create_trainer(frozen_program(), 0);
    Results of_all = train(&all, 1, false), of_some = train(&some, 1, false);
    assert_int_equal(frozen_weight_gradient_count, WEIGHTS - 2);
    assert_close(of_some.x_gradient, of_all.x_gradient);
    for (int i = 0; i < some.trained; i++) {
        assert_null(strstr(some.names[i], "first"));
        assert_close(of_some.weight_gradients[i],
                     of_all.weight_gradients[gradient_named(&all, some.names[i])]);
    }
    sp_stats more = sp_model_stats(all.model), less = sp_model_stats(some.model);
    assert_true(less.flops < more.flops && less.bytes_sent < more.bytes_sent);
    learner_destroy(all.model);
    frozen_destroy(some.model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_run_gives_the_same_bits),
        cmocka_unit_test(only_the_gradients_of_weights_accumulate),
        cmocka_unit_test(gradients_from_cublaslt_accumulate_too),
        cmocka_unit_test(setting_weights_equals_loading_them),
        cmocka_unit_test(a_broadcast_sets_the_weights_of_the_first_rank),
        cmocka_unit_test(calls_out_of_order_are_errors),
        cmocka_unit_test(frozen_weights_save_work_and_change_no_other_gradient),
    };
    return cmocka_run_group_tests(tests, join_world, leave_world);
}
