migrations = custom_target(
  'migrations',
  input: [
    '001-jobs-and-results.sql',
    '002-owners-and-crashes.sql',
    '003-verdicts-without-gates.sql',
    '004-evaluations.sql',
    '005-deltas.sql',
    '006-batches.sql',
  ],
  output: 'migrations.c',
  command: [embed, 'q_migrations', 'q_migration_count', '@INPUT@'],
  capture: true,
)

fill_schema = executable('fill-schema', 'fill_schema.c', dependencies: common)
# A sanitizer can upset a program that the build runs.
if get_option('b_sanitize') == 'none'
  custom_target(
    input: 'protocol.schema.json',
    output: 'protocol.schema.json',
    command: [fill_schema, '@INPUT@'],
    capture: true,
    install: true,
    install_dir: get_option('datadir') / 'quantd',
  )
endif
