/* Tuning tables as JSON. */
#ifndef SPGEN_LIBRARY_TUNING_FILE_H
#define SPGEN_LIBRARY_TUNING_FILE_H

#include "kernels/tuning.h"

/* NULL gives NULL. */
const Tuning *tuning_read(Context *cx, const char *path);

/* `device` is only for people. */
const char *tuning_text(Context *cx, const Tuning *tuning, const char *device);

#endif
