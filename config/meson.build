config = declare_dependency(
  dependencies: common,
  link_with: static_library('config', 'load.c', 'settings.c', dependencies: common),
)

install_data('quantd.yaml')
