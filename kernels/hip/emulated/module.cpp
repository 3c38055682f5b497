/* meson compiles by suffix. */
#include "kernels/hip/module.hip"
