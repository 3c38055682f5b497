prefix = get_option('prefix')
values = {
  'BINDIR': prefix / get_option('bindir'),
  'CONFIG': prefix / get_option('sysconfdir') / 'quantd/quantd.yaml',
  'SERVICE': import('fs').read('every.service').strip(),
}
system_units = get_option('systemd_dir') / 'system'

configure_file(input: 'quantd.service', output: 'quantd.service', configuration: values, install_dir: system_units)
configure_file(input: 'quantd@.service', output: 'quantd@.service', configuration: values, install_dir: system_units)
configure_file(input: 'quantd-metrics.service', output: 'quantd-metrics.service', configuration: values, install_dir: system_units)
install_data('quantd.socket', 'quantd-nvidia.service', 'quantd-metrics.timer', install_dir: system_units)

user_service = configure_file(input: 'user.service', output: 'user.service', configuration: values)
install_data(user_service, 'user.socket', rename: ['quantd.service', 'quantd.socket'], install_dir: 'lib/systemd/user')

install_data('sysusers.conf', rename: 'quantd.conf', install_dir: 'lib/sysusers.d')
install_data('tmpfiles.conf', rename: 'quantd.conf', install_dir: 'lib/tmpfiles.d')
# Installing again must not replace an administrator's settings.
install_data('shared.yaml')
