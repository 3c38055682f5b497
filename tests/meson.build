executable('codec-speed', 'bench/codec_speed.c', dependencies: workers, build_by_default: false)
