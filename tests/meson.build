executable('codec-speed', 'bench/codec_speed.c', dependencies: workers)
executable('matmul-speed', 'bench/matmul_speed.c', dependencies: workers)
executable('gpu-speed', 'bench/gpu_speed.c', dependencies: workers)
executable('gpu-model', 'bench/gpu_model.c', dependencies: workers)

executable('read-views', 'support/read_views.c', dependencies: lib)
if not static
  executable('read-model', 'support/read_model.c', dependencies: libquantd)
endif

cmocka = dependency('cmocka', required: get_option('tests'), disabler: true)
emulated_avx512 = []
if host_machine.cpu_family() == 'x86_64' and cmocka.found()
  subdir('kernels/emulated')
endif
foreach suite, names : {
  'kernels': [
    'blocks',
    'cascade',
    'compare',
    'dct',
    'delta',
    'feedback',
    'fields',
    'low_rank',
    'minifloats',
    'quantized',
    'rans',
    'scaled',
    'searches',
    'trellis',
  ],
  'unit': ['chunks', 'delta', 'journal', 'knapsack', 'lossless', 'measure', 'patterns', 'pool', 'scratch', 'text'],
}
  foreach name : names
    needs = [workers, cmocka, emulated_avx512]
    program = executable(suite + '-' + name, suite / name + '.c', dependencies: needs)
    test(name, program, suite: suite, timeout: 300)
  endforeach
endforeach

zstd_parameters = executable(
  'unit-zstd_parameters',
  'unit/zstd_parameters.c',
  link_args: '-Wl,--wrap=ZSTD_CCtx_setParameter',
  dependencies: [lib, cmocka],
)
test('zstd_parameters', zstd_parameters, suite: 'unit')

wrapped = 'calloc reallocarray ZSTD_createCCtx ZSTD_createDCtx open64 openat64 opendir fdopendir'
wrapped += ' stat64 lstat64 fstat64 statvfs64 statx access realpath'
executable(
  'quantd-faulty',
  'reliability/inject.c',
  objects: quantd.extract_all_objects(recursive: false),
  link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped.split()),
  dependencies: daemon,
)

subdir('fuzz')
