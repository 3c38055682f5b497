migrations = custom_target(
  'migrations',
  input: ['001-jobs-and-results.sql', '002-owners-and-crashes.sql', '003-verdicts-without-gates.sql'],
  output: 'migrations.c',
  command: [embed, 'q_migrations', 'q_migration_count', '@INPUT@'],
  capture: true,
)

install_data('protocol.schema.json')
