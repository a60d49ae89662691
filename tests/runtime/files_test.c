#include "folder.h"

#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>

static const float six[] = {0, 1, 2, 3, 4, 5};

static sp_tensor_file *open_file(const char *path, const char *prefix, int count) {
    sp_tensor_file *file;
    assert_ok(sp_tensor_file_open(&file, path, prefix));
    assert_int_equal(sp_tensor_file_count(file), count);
    return file;
}

static const sp_tensor *assert_values(const sp_tensor_file *file, const char *key,
                                      const float *expected, int count) {
    float values[6];
    const sp_tensor *tensor = sp_tensor_file_find(file, key);
    require(tensor, "'%s' is missing", key);
    assert_int_equal(sp_tensor_elements(tensor), count);
    assert_ok(sp_tensor_read(tensor, 0, count, SP_F32, values));
    assert_memory_equal(values, expected, (size_t)count * sizeof *values);
    return tensor;
}

static void add(sp_tensor_file *file, sp_tensor tensor) {
    assert_ok(sp_tensor_file_add(file, &tensor));
}

TEST(reads_unaligned_safetensors_and_skips_foreign_tensors) {
    write_safetensors(
        "w",
        "{'z': {'dtype': 'F32', 'shape': [2, 2], 'data_offsets': [4, 20]},"
        " '__metadata__': {'format': 'pt'},"
        " 'scalar': {'dtype': 'F32', 'shape': [], 'data_offsets': [20, 24]},"
        " 'empty': {'dtype': 'F16', 'shape': [0, 7], 'data_offsets': [4, 4]},"
        " 'deep': {'dtype': 'U8', 'shape': [1,1,1,1,1,1,1,1,2], 'data_offsets': [2, 4]},"
        " 'f4': {'dtype': 'F4', 'shape': [4], 'data_offsets': [0, 2]}}",
        six, sizeof six);
    sp_tensor_file *file = open_file("w", NULL, 5);
    const sp_tensor *z = assert_values(file, "z", six + 1, 4);
    assert_int_not_equal((uintptr_t)z->data % sizeof(float), 0);
    assert_ptr_equal(sp_tensor_file_at(file, 4), z);
    assert_null(sp_tensor_file_at(file, 5));
    assert_values(file, "scalar", six + 5, 1);
    assert_values(file, "empty", six, 0);

    double last;
    assert_ok(sp_tensor_read(z, 3, 1, SP_F64, &last));
    assert_true(last == 4);
    assert_fails(sp_tensor_read(z, 4, 1, SP_F64, &last), SP_ERROR_ARGUMENT, "has 4 elements");
    assert_fails(sp_tensor_read(sp_tensor_file_find(file, "f4"), 0, 1, SP_F64, &last),
                 SP_ERROR_FILE, "'f4': cannot convert");
    sp_tensor_file_close(file);
}

TEST(reads_npy_files_and_folders_of_them) {
    write_npy("a.b.npy", 1, "{'descr': '<f4', 'fortran_order': False, 'shape': (6,), }  \n", six,
              24);
    write_npy("t.npy", 2, "{'shape': (2, 3), 'fortran_order': True, 'descr': '<f4'}\n", six, 24);
    write_npy("s.npy", 3, "{'descr': '<f8', 'fortran_order': False, 'shape': ()}\n", &(double){5},
              8);
    write_text("notes.txt", "ignored");
    sp_tensor_file *file = open_file(".", NULL, 3);
    assert_values(file, "a.b", six, 6);
    assert_values(file, "t", (float[]){0, 2, 4, 1, 3, 5}, 6);
    assert_int_equal(assert_values(file, "s", six + 5, 1)->dims, 0);
    sp_tensor_file_close(file);
    file = open_file("./a.b.npy", NULL, 1);
    assert_values(file, "a.b", six, 6);
    sp_tensor_file_close(file);
}

static void write_shards(void) {
    assert_int_equal(mkdir("model", 0700), 0);
    write_safetensors("model/1.safetensors",
                      "{'vae.a': {'dtype': 'F32', 'shape': [2], 'data_offsets': [0, 8]},"
                      " 'vae.b': {'dtype': 'F32', 'shape': [1], 'data_offsets': [8, 12]}}",
                      six, 12);
    write_safetensors("model/2.safetensors",
                      "{'vae.b': {'dtype': 'F32', 'shape': [2], 'data_offsets': [0, 8]},"
                      " 'text.c': {'dtype': 'F32', 'shape': [1], 'data_offsets': [8, 12]}}",
                      six + 3, 12);
    write_text("model/model.safetensors.index.json",
               "{\"metadata\": {}, \"weight_map\": {\"vae.a\": \"1.safetensors\","
               " \"vae.b\": \"2.safetensors\", \"text.c\": \"2.safetensors\"}}");
}

TEST(takes_each_tensor_from_the_shard_that_the_index_names) {
    const char *paths[] = {"model", "model/", "model/model.safetensors.index.json"};
    write_shards();
    for (int i = 0; i < COUNT(paths); i++) {
        sp_tensor_file *file = open_file(paths[i], NULL, 3);
        assert_values(file, "vae.a", six, 2);
        assert_values(file, "vae.b", six + 3, 2);
        sp_tensor_file_close(file);
    }
}

TEST(a_prefix_selects_keys_and_is_stripped) {
    write_shards();
    sp_tensor_file *file = open_file("model", "vae.", 2);
    assert_values(file, "b", six + 3, 2);
    sp_tensor_file_close(file);
    assert_fails(sp_tensor_file_open(&file, "model", "unet."), SP_ERROR_FILE,
                 "starts with 'unet.'");
}

TEST(a_folder_needs_one_checkpoint) {
    write_shards();
    assert_int_equal(remove("model/model.safetensors.index.json"), 0);
    assert_refused("model", "name one of them: 1.safetensors 2.safetensors");
    assert_int_equal(remove("model/1.safetensors"), 0);
    sp_tensor_file_close(open_file("model", NULL, 2));
    assert_int_equal(remove("model/2.safetensors"), 0);
    assert_refused("model", "holds no .safetensors or .npy");
}

TEST(reports_every_fault_of_the_weights_at_once) {
    sp_tensor_file *file;
    assert_ok(sp_tensor_file_create(&file));
    add(file, (sp_tensor){"gamma", SP_F32, 4, {1, 3, 1, 2}, six});
    add(file, (sp_tensor){"conv1.wieght", SP_F32, 1, {6}, six});
    add(file, (sp_tensor){"conv2.weight", SP_F16, 2, {2, 3}, six});
    add(file, (sp_tensor){"decoder.norm.bias", SP_F32, 1, {6}, six});
    add(file, (sp_tensor){"steps", SP_I32, 2, {3, 2}, six});
    const int64_t shape[] = {3, 2, 1};
    sp_wanted_tensor wanted[] = {
        {"gamma", 3, shape, false},        {"conv2.weight", 2, shape, true},
        {"conv1.weight", 2, shape, false}, {"conv2.weight", 2, shape, false},
        {"norm.bias", 1, shape, false},    {"steps", 2, shape, false},
    };
    assert_ok(sp_tensor_file_check(file, wanted, 2));
    assert_int_equal(sp_tensor_file_check(file, wanted, COUNT(wanted)), SP_ERROR_WEIGHTS);
    assert_string_equal(sp_last_error(),
                        "4 of 6 tensors are missing or misshapen:\n"
                        "  'conv1.weight' [3, 2] is missing; the nearest key is 'conv1.wieght'\n"
                        "  'conv2.weight' has shape [2, 3], not [3, 2]\n"
                        "  'norm.bias' [3] is missing; the nearest key is 'decoder.norm.bias'\n"
                        "  'steps' is i32, not f32, f16, bf16 or f64");
    assert_fails(sp_tensor_file_check(NULL, wanted, 1), SP_ERROR_WEIGHTS, "'gamma' [3, 2, 1] is");
    assert_fails(sp_tensor_file_add(file, &(sp_tensor){"steps", SP_F32, 0, {0}, six}),
                 SP_ERROR_ARGUMENT, "already");
    sp_tensor_file_close(file);
}

static sp_tensor_file *mixed_set(void) {
    sp_tensor_file *file;
    assert_ok(sp_tensor_file_create(&file));
    add(file, (sp_tensor){"a \"byte\"\n", SP_U8, 1, {3}, "abc"});
    add(file, (sp_tensor){"x", SP_F32, 2, {2, 3}, six});
    add(file, (sp_tensor){"none", SP_BF16, 1, {0}, NULL});
    return file;
}

TEST(what_is_written_reads_back_aligned) {
    sp_tensor_file *set = mixed_set();
    assert_ok(sp_tensor_file_write(set, "out"));
    sp_tensor_file *file = open_file("out", NULL, 3);
    const sp_tensor *x = assert_values(file, "x", six, 6);
    assert_int_equal(x->shape[1], 3);
    assert_int_equal((uintptr_t)x->data % sizeof(float), 0);
    assert_memory_equal(sp_tensor_file_find(file, "a \"byte\"\n")->data, "abc", 3);
    assert_fails(sp_tensor_file_write(set, "absent/out"), SP_ERROR_FILE, "cannot write absent/out");
    sp_tensor_file_close(file);
    sp_tensor_file_close(set);
}

TEST(a_name_that_ends_in_npy_gets_that_format) {
    static const uint16_t halves[] = {0, 0x3f80, 0x4000};
    sp_tensor_file *set = mixed_set();
    assert_fails(sp_tensor_file_write(set, "y.npy"), SP_ERROR_ARGUMENT, "one tensor, not 3");
    sp_tensor_file_close(set);
    assert_ok(sp_tensor_file_create(&set));
    add(set, (sp_tensor){"x", SP_BF16, 1, {3}, halves});
    assert_ok(sp_tensor_file_write(set, "y.npy"));
    sp_tensor_file *file = open_file("y.npy", NULL, 1);
    assert_int_equal((uintptr_t)assert_values(file, "y", six, 3)->data % 64, 0);
    sp_tensor_file_close(file);
    sp_tensor_file_close(set);
}

TEST(a_replaced_file_keeps_its_mode_and_links) {
    write_text("real", "earlier");
    assert_int_equal(chmod("real", 0640) | symlink("real", "link"), 0);
    assert_ok(sp_tensor_file_write(NULL, "link"));
    sp_tensor_file *file = open_file("real", NULL, 0);
    assert_true(sp_tensor_file_reads(file, "link"));
    assert_false(sp_tensor_file_reads(file, "."));
    sp_tensor_file_close(file);
    struct stat info;
    assert_int_equal(stat("real", &info), 0);
    assert_int_equal(info.st_mode & 0777, 0640);
}

static int count_entries(void) {
    int count = 0;
    DIR *folder = opendir(".");
    require(folder, "cannot list the folder");
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

/* A limit on file sizes stands in for a full disk. */
TEST(a_failed_write_leaves_the_earlier_file_and_nothing_else) {
    sp_tensor_file *set = mixed_set();
    assert_ok(sp_tensor_file_write(NULL, "out"));
    struct rlimit limit;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &limit), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){64, limit.rlim_max}), 0);
    sp_status status = sp_tensor_file_write(set, "out");
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &limit), 0);
    assert_fails(status, SP_ERROR_FILE, "cannot write out: ");
    assert_int_equal(count_entries(), 1);
    sp_tensor_file_close(open_file("out", NULL, 0));
    sp_tensor_file_close(set);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        folder_test(reads_unaligned_safetensors_and_skips_foreign_tensors),
        folder_test(reads_npy_files_and_folders_of_them),
        folder_test(takes_each_tensor_from_the_shard_that_the_index_names),
        folder_test(a_prefix_selects_keys_and_is_stripped),
        folder_test(a_folder_needs_one_checkpoint),
        folder_test(reports_every_fault_of_the_weights_at_once),
        folder_test(what_is_written_reads_back_aligned),
        folder_test(a_name_that_ends_in_npy_gets_that_format),
        folder_test(a_replaced_file_keeps_its_mode_and_links),
        folder_test(a_failed_write_leaves_the_earlier_file_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
