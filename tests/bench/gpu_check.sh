#!/usr/bin/env bash
# Tests and measures quantd on this machine's GPUs. It needs the programs beside it, glibc and the
# driver. Usage: run [GPU-MODULE]. MIB sets the size of the benchmark's model.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
work=$(mktemp -d -p "${TMPDIR:-/dev/shm}")
export QUANTD_SOCKET=$work/q.sock

touch "$work/quantd.yaml"
"$here/quantd" --config "$work/quantd.yaml" --socket "$QUANTD_SOCKET" --state-dir "$work/state" \
    ${1:+--gpu-module "$1"} 2>"$work/log" &
daemon=$!
trap 'kill "$daemon" && wait "$daemon"; rm -rf "$work"' EXIT
until [[ -S $QUANTD_SOCKET ]]; do
    kill -0 "$daemon" || { cat "$work/log" && exit 2; }
    sleep 0.1
done

"$here/qctl" selftest --device gpu
"$here/qctl" status
echo
mkdir "$work/model"
echo '{}' >"$work/model/config.json"
"$here/gpu-speed" "$work/model/model.safetensors" "${MIB:-2048}" "$@"

# microseconds CODEC DEVICE
microseconds() {
    rm -rf "${work:?}/$2"
    local start=${EPOCHREALTIME/[.,]/}
    "$here/qctl" compress "$work/model" "$work/$2" --codec "$1" --device "$2" >/dev/null || exit
    echo $((${EPOCHREALTIME/[.,]/} - start))
}

for codec in mlx kgroup tq4; do
    declare -A best=()
    for _ in $(seq "${ROUNDS:-3}"); do
        for device in cpu auto gpu; do
            taken=$(microseconds "$codec" "$device")
            ((taken > ${best[$device]:-taken})) || best[$device]=$taken
        done
        diff -r "$work/cpu" "$work/auto"
        diff -r "$work/cpu" "$work/gpu"
    done
    printf '| a whole %s job, auto over cpu | same bytes; ' "$codec"
    if "$here/qctl" status | grep 'through emulation' >/dev/null; then
        echo 'an emulated device has no speed to measure | | | |'
        continue
    fi
    printf 'cpu %d ms, auto %d ms, gpu %d ms | %d%% | <= 100%% | %s |\n' \
        $((best[cpu] / 1000)) $((best[auto] / 1000)) $((best[gpu] / 1000)) \
        $((100 * best[auto] / best[cpu])) "$( ((best[auto] <= best[cpu])) && echo met || echo MISSED)"
done
