common_sources = files(
  'bytes.c',
  'checksum.c',
  'codec_advice.c',
  'commands.c',
  'endpoint.c',
  'error.c',
  'file.c',
  'identity.c',
  'json_read.c',
  'json_tree.c',
  'json_write.c',
  'log.c',
  'memory.c',
  'mounts.c',
  'numbers.c',
  'options.c',
  'path.c',
  'path_text.c',
  'presence.c',
  'roots.c',
  'stamp.c',
  'state_owner.c',
  'suggestion.c',
  'text.c',
  'threads.c',
  'visibility.c',
  'yaml_tree.c',
)
common_needs = [system, xxhash, yajl, yaml]
xxhash_dispatches = (
  cc.has_header('xxh_x86dispatch.h', dependencies: xxhash)
  and cc.has_function('XXH3_64bits_dispatch', dependencies: xxhash)
)

common_archive = static_library(
  'common',
  common_sources,
  c_args: xxhash_dispatches ? ['-DQ_XXHASH_DISPATCH'] : [],
  include_directories: root,
  dependencies: common_needs,
)
common = declare_dependency(
  include_directories: root,
  dependencies: common_needs,
  link_with: common_archive,
)
