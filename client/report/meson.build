report_page = custom_target(
  input: ['page.html', 'style.css', 'evaluation.js', 'batch.js', 'script.js'],
  output: 'embedded.c',
  command: [embed, 'report_parts', 'report_part_count', '@INPUT@'],
  capture: true,
)
