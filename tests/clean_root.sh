#!/usr/bin/env bash
# Installs quantd three ways, each in a clean Debian 12 root, and runs a job with it: from the .deb,
# from the source archive, and from a git URL. Usage, as root: clean_root.sh PACKAGE-FOLDER
set -euo pipefail
packages=$(realpath "$1")
work=$(mktemp -d -p /var/tmp)
trap 'rm -rf --one-file-system "$work"' EXIT
mirror=$(apt-get indextargets --format "\$(REPO_URI)" 'Codename: bookworm' | sed -n 1p)
debootstrap --variant=minbase bookworm "$work/base" "$mirror" >"$work/log" || { tail "$work/log" && exit 1; }
cp /etc/hosts "$work/base/etc"
cp /etc/apt/apt.conf.d/*[Pp]roxy* "$work/base/etc/apt/apt.conf.d" 2>/dev/null || true
[[ $mirror != https:* ]] || cp -rL /etc/ssl/certs/ca-certificates.crt "$work/base/etc/ssl/certs"
mkdir "$work/base/given"
cp "$packages"/quantd_*.deb "$packages"/quantd-*.tar.gz "$work/base/given"
git clone --quiet --bare . "$work/base/given/quantd.git"

cat >"$work/base/given/try" <<'END'
set -euo pipefail
install() { DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null 2>&1; }
build() {
    install gcc libc6-dev meson pkg-config lib{uv1,zstd,lz4,sqlite3,yaml,xxhash,yajl}-dev
    { meson setup build && meson install -C build; } >log || { tail -n 30 log && exit 1; }
}
cd /given
apt-get update -qq
case $1 in
deb) install ./quantd_*.deb && getent passwd quantd >/dev/null && quantd --check-config --config /etc/quantd/quantd.yaml >/dev/null ;;
archive) tar -xzf quantd-*.tar.gz && cd quantd-*/ && build ;;
git) install git && git clone --quiet file:///given/quantd.git && cd quantd && build ;;
esac
cd /tmp
header='{"w":{"dtype":"BF16","shape":[512,512],"data_offsets":[0,524288]}}'
{ printf '\x80\0\0\0\0\0\0\0%-128s' "$header" && head -c 524288 <(seq 200000); } >model.safetensors
trap 'qctl shutdown >/dev/null' EXIT
qctl compress model.safetensors model.qz >/dev/null
qctl decompress model.qz back.safetensors >/dev/null
cmp model.safetensors back.safetensors
echo "$1: $(qctl verify model.safetensors model.qz | sed -n 1p)"
END

for way in deb archive git; do
    cp -a "$work/base" "$work/root"
    unshare --mount --pid --fork --mount-proc="$work/root/proc" \
        chroot "$work/root" env -i HOME=/root PATH=/usr/local/bin:/usr/sbin:/usr/bin bash /given/try "$way"
    rm -rf --one-file-system "$work/root"
done
