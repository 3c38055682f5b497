# Without the option they are still listed, so that clang-tidy knows how to compile them.
fuzzers = {
  'adapter': {},
  'directory': {},
  'gguf': {},
  'hct': {},
  'journal': {'link_args': '-Wl,--wrap=q_checksum,--wrap=q_checksum_chain'},
  'protocol': {},
  'pytorch': {},
  'qz': {'link_args': '-Wl,--wrap=q_checksum'},
  'safetensors': {},
  'tokenizer': {},
  'yaml': {'sources': files(
    '../../client/batch/file.c',
    '../../client/batch/names.c',
    '../../client/batch/step.c',
    '../../client/core/given.c',
    '../../client/core/hub.c',
    '../../client/core/hub_cache.c',
    '../../client/core/paths.c',
    '../../client/job/architecture.c',
    '../../client/job/name_map.c',
    '../../client/job/params.c',
    '../../client/job/recipe.c',
    '../../client/job/yaml_file.c',
  )},
}
foreach name, extra : fuzzers
  build_target(
    'fuzz-' + name,
    name + '.c',
    'harness.c',
    extra.get('sources', []),
    target_type: get_option('fuzzers') ? 'executable' : 'static_library',
    link_args: ['-fsanitize=fuzzer', extra.get('link_args', [])],
    dependencies: daemon,
    build_by_default: get_option('fuzzers'),
  )
endforeach
