#!/usr/bin/env bash
# Installs quantd each way in a clean Debian 12 root, and runs a job with it: from the wheel, from the
# .deb, from a clone as the README says, with pip from a git URL, and with meson from the source
# distribution. If the README's model is in the Hugging Face cache, each also does its first run.
# Usage, as root: clean_root.sh PACKAGE-FOLDER
set -euo pipefail
packages=$(realpath "$1")
work=$(mktemp -d -p /var/tmp)
trap 'rm -rf --one-file-system "$work"' EXIT
mirror=$(apt-get indextargets --format "\$(REPO_URI)" 'Codename: bookworm' | sed -n 1p)
debootstrap --variant=minbase bookworm "$work/base" "$mirror" >"$work/log" || { tail "$work/log" && exit 1; }
cp /etc/hosts "$work/base/etc"
cp /etc/apt/apt.conf.d/*[Pp]roxy* "$work/base/etc/apt/apt.conf.d" 2>/dev/null || true
mkdir -p "$work/base/given" "$work/base/etc/ssl/certs"
cp -L /etc/ssl/certs/ca-certificates.crt "$work/base/etc/ssl/certs"
# Installing Python's packages replaces that one.
cp -L /etc/ssl/certs/ca-certificates.crt "$work/base/given"
cp "$packages"/quantd_*.deb "$packages"/quantd-*.{tar.gz,whl} "$work/base/given"
git clone --quiet --bare . "$work/base/given/quantd.git"
awk '/^```sh/ { inside = 1; next } /^```/ && inside { exit } inside' README.md >"$work/base/given/installing"
first_run=$(sed -n 's/^\$ //p' README.md | sed -n 1p)
model=$(grep -o 'hf://[^ ]*' <<<"$first_run" | sed 's|hf://|models--|; s|/|--|')
if [[ -d ${HF_HUB_CACHE:=${HF_HOME:-$HOME/.cache/huggingface}/hub}/$model ]]; then
    mkdir -p "$work/base/root/.cache/huggingface/hub"
    cp -a "$HF_HUB_CACHE/$model" "$work/base/root/.cache/huggingface/hub"
    echo "$first_run" >"$work/base/given/first-run"
else
    echo "SKIPPED: the README's first run, as its model is not downloaded; ./dev demo gets it"
fi

cat >"$work/base/given/try" <<'END'
set -euo pipefail
install() { DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null 2>&1; }
logged() { "$@" >/given/log 2>&1 || { tail -n 30 /given/log && exit 1; }; }
make_environment() {
    install python3-venv
    python3 -m venv /environment
    export PATH=/environment/bin:$PATH PIP_CERT=/given/ca-certificates.crt
}
cd /given
apt-get update -qq
case $1 in
wheel)
    make_environment
    logged pip install ./quantd-*.whl
    ;;
deb)
    install ./quantd_*.deb
    getent passwd quantd >/dev/null
    quantd --check-config --config /etc/quantd/quantd.yaml >/dev/null
    ;;
clone)
    install git sudo
    echo 'APT::Get::Assume-Yes "true";' >/etc/apt/apt.conf.d/yes
    export PIP_CERT=/given/ca-certificates.crt
    git clone --quiet quantd.git /root/quantd
    cd /root/quantd
    logged source /given/installing
    ;;
git)
    make_environment
    install git
    # The first try fails, and the command that it gives must be enough for the second.
    if pip install git+file:///given/quantd.git >refusal 2>&1; then exit 1; fi
    logged grep 'sudo apt install' refusal
    install $(sed -n 's/.*sudo apt install //p' refusal)
    logged pip install git+file:///given/quantd.git
    ;;
archive)
    install gcc libc6-dev meson pkg-config python3-{dev,numpy} lib{uv1,zstd,lz4,sqlite3,yaml,xxhash,yajl,zip}-dev
    tar -xzf quantd-*.tar.gz
    cd quantd-*/
    logged meson setup -Dtests=disabled -Dpython.platlibdir=lib/python3.11/dist-packages build
    logged meson install -C build
    ;;
esac
cd /tmp
header='{"w":{"dtype":"BF16","shape":[512,512],"data_offsets":[0,524288]}}'
{ printf '\x80\0\0\0\0\0\0\0%-128s' "$header" && head -c 524288 <(seq 200000); } >model.safetensors
trap 'qctl shutdown >/dev/null' EXIT
qctl compress model.safetensors model.qz >/dev/null
qctl decompress model.qz back.safetensors >/dev/null
cmp model.safetensors back.safetensors
python3 -c 'import os, quantd._programs as p; os.execl(p.program("qctl"), "qctl", "status")' >/dev/null
echo "$1: $(qctl verify model.safetensors model.qz | sed -n 1p)"
[[ ! -f /given/first-run ]] || { logged source /given/first-run && echo "$1: $(sed -n 1p /given/log)"; }
END

for way in wheel deb clone git archive; do
    cp -a "$work/base" "$work/root"
    unshare --mount --pid --fork --mount-proc="$work/root/proc" \
        chroot "$work/root" env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin bash /given/try "$way"
    rm -rf --one-file-system "$work/root"
done
