config = declare_dependency(sources: files('load.c', 'settings.c'), dependencies: common)

install_data('quantd.yaml')
