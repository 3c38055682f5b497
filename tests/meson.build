executable('codec-speed', 'bench/codec_speed.c', dependencies: workers)
executable('matmul-speed', 'bench/matmul_speed.c', dependencies: workers)
executable('gpu-speed', 'bench/gpu_speed.c', dependencies: workers)

cmocka = dependency('cmocka', required: get_option('tests'), disabler: true)
foreach suite, names : {
  'kernels': ['blocks', 'compare', 'dct', 'fields', 'quantized', 'trellis'],
  'unit': ['journal', 'lossless', 'measure', 'pool', 'text'],
}
  foreach name : names
    program = executable(suite + '-' + name, suite / name + '.c', dependencies: [workers, cmocka])
    test(name, program, suite: suite, timeout: 300)
  endforeach
endforeach

executable(
  'quantd-faulty',
  'reliability/inject.c',
  objects: quantd.extract_all_objects(recursive: false),
  link_args: '-Wl,--wrap=calloc,--wrap=reallocarray,--wrap=ZSTD_createCCtx,--wrap=ZSTD_createDCtx',
  dependencies: daemon,
)

subdir('fuzz')
