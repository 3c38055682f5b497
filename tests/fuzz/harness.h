/* What the fuzzers share. Each works in a folder of its own in memory. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

const char *fuzz_folder(void);
/* Gives its path, which lasts until the next call. */
const char *fuzz_write(const char *name, const void *bytes, size_t size);
/* Writes a model with the one matrix w.weight, of 3 by 64 values, and gives its path likewise. */
const char *fuzz_small_model(void);
/* Makes the folder hold just the input's files. Each starts with "@@@@", its name and a newline.
 * From then on, nothing outside the folder can be opened. */
void fuzz_write_files(const uint8_t *data, size_t size);
/* Plans each kind of job on the model, and works on the first and last chunk of each tensor. */
void fuzz_model(const char *path);
/* `options` is JSON. Without `works`, these only plan. */
void fuzz_job(const char *kind, const char *first, const char *second, const char *options,
              bool works);
void fuzz_compress(const char *source, const char *options, bool works);
