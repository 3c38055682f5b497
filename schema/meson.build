migrations = custom_target(
  'migrations',
  input: ['001-jobs-and-results.sql', '002-owners-and-crashes.sql'],
  output: 'migrations.c',
  command: [find_program('embed.sh'), '@INPUT@'],
  capture: true,
)

install_data('protocol.schema.json')
