project(
  'quantd',
  'c',
  version: '0.1.0',
  license: 'Apache-2.0',
  meson_version: '>= 1.0.0',
  default_options: ['c_std=c17', 'warning_level=2', 'optimization=3', 'debug=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-D_FILE_OFFSET_BITS=64',
  '-DQ_VERSION="@0@"'.format(meson.project_version()),
  # A fused multiply-add would make the output depend on the processor.
  '-ffp-contract=off',
  cc.get_supported_arguments(
    '-Wshadow',
    '-Wvla',
    '-Wstrict-prototypes',
    '-Wmissing-prototypes',
    # Tables leave their last fields zero.
    '-Wno-missing-field-initializers',
  ),
  language: 'c',
)

root = include_directories('.')
system = [dependency('threads'), cc.find_library('m')]
xxhash = dependency('libxxhash', version: '>= 0.8.0')
yajl = dependency('yajl')
yaml = dependency('yaml-0.1')
zstd = dependency('libzstd', version: '>= 1.5.1')
sqlite = dependency('sqlite3', version: '>= 3.32')
libuv = dependency('libuv')

subdir('common')
subdir('kernels')
subdir('workers')
subdir('config')
subdir('schema')
subdir('daemon')
subdir('client')

# Here, so that both land in the top of the build directory, where qctl finds its quantd.
quantd = executable(
  'quantd',
  daemon_sources,
  migrations,
  dependencies: [config, workers, sqlite, libuv],
  install: true,
)
qctl = executable('qctl', client_sources, dependencies: common, install: true)

subdir('tests')
