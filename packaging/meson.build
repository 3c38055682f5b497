if wheel
  # Nothing knows beforehand where a wheel will be installed.
  gpu_source_dir = program_dir / 'gpu-source'
  gpu_places = {'SOURCE': '$(dirname "$0")/gpu-source', 'MODULES': '$(dirname "$0")'}
else
  gpu_source_dir = get_option('datadir') / 'quantd/gpu-source'
  gpu_places = {'SOURCE': get_option('prefix') / gpu_source_dir, 'MODULES': module_dir}
endif
install_subdir('../kernels', install_dir: gpu_source_dir, exclude_directories: ['avx2', 'avx512', 'c', 'hip/emulated', 'neon'], exclude_files: ['meson.build', 'hip/meson.build', 'hip/emulated_module.cpp'])
build_gpu = configure_file(
  input: 'quantd-build-gpu.in',
  output: 'quantd-build-gpu',
  configuration: gpu_places + {
    'HIP_ARGUMENTS': ' '.join(hip_arguments),
    'CUDA_ARGUMENTS': ' '.join(cuda_arguments),
  },
  install_dir: wheel ? program_dir : get_option('sbindir'),
)

# Named by the cross file.
emulator = meson.is_cross_build() ? [find_program('exe_wrapper')] : []
foreach page : [
  ['qctl', '1', 'submit jobs to quantd, and look at their results', [emulator, qctl]],
  ['quantd', '1', 'daemon that compresses and verifies model tensors', [emulator, quantd]],
  ['quantd.yaml', '5', 'settings of quantd', files('../config/quantd.yaml')],
  ['quantd-build-gpu', '8', 'build the GPU module of quantd', build_gpu],
]
  custom_target(
    output: page[0] + '.' + page[1],
    command: [find_program('manual.sh'), page[0], page[1], meson.project_version(), page[2], page[3]],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man' + page[1],
  )
endforeach

install_data('qctl.bash', rename: 'qctl', install_dir: get_option('datadir') / 'bash-completion/completions')
install_subdir('../examples', install_dir: get_option('datadir') / 'doc/quantd')
install_subdir('../docs', install_dir: get_option('datadir') / 'doc/quantd', strip_directory: true)
