/* The package's shared libraries are the static ones, linked whole. This is all that they add.
 *
 * Debian compiles its static Jansson for programs, and a shared library cannot reach `stdin` as
 * they do. Jansson only compares a file with it, to name that in errors, so the linker gives it
 * this in its place. */
void *__wrap_stdin;
