#!/bin/sh
# Usage: build-images.sh BINARY CACHE OUT BASE [frameworks]
# Builds the images that the Compose jobs use around BINARY, and writes each one's id to OUT/NAME.id. Tests use the
# ids, since another checkout may move the tags. If BASE is empty or cannot be pulled, an equal one is made here.
# With `frameworks` it builds only that image, from the base and the binary that an earlier run recorded in OUT.
set -eu

here=$(dirname "$(realpath "$0")")
images=$(dirname "$here")
binary=$1 cache=$2 out=$3 base=$4
local_base=tfsup-base

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

if docker version >/dev/null 2>&1; then
    engine() { docker "$@"; }
else
    engine() { as_root docker "$@"; }
    engine version >/dev/null
fi

have() { engine image inspect "$1" >/dev/null 2>&1; }

# Debian 13 from this machine's mirrors. It trusts the CAs that were added to this machine, as a private mirror needs.
make_base() {
    echo "making $local_base from Debian's packages" >&2
    "$here/apt-install.sh" mmdebstrap debian-archive-keyring ca-certificates
    mirror=$("$here/debian-mirror.sh")
    security=$("$here/debian-mirror.sh" security)
    # shellcheck disable=SC2016 # mmdebstrap gives the hooks their $1
    as_root mmdebstrap --quiet --variant=apt --include=passwd --aptopt='Acquire::Languages "none"' \
        --dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
        --customize-hook='mkdir -p "$1/usr/local/share"' \
        --customize-hook='copy-in /usr/local/share/ca-certificates /usr/local/share' \
        trixie "$out/base.tar" "deb $mirror trixie main" "deb $security trixie-security main"
    engine import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
        "$out/base.tar" "$local_base" >/dev/null
    rm -f "$out/base.tar"
}

# Usage: build NAME ARGUMENT...
build() {
    name=$1
    shift
    echo "building the image $name" >&2
    engine build --quiet --force-rm --tag "$name" "$@" >"$out/$name.id" 2>"$out/$name.log" ||
        { cat "$out/$name.log" >&2 && exit 1; }
}

if [ "${5-}" = frameworks ]; then
    tar -C "$images/.." -c images/frameworks tests/tools |
        build tfsup-frameworks --build-arg "BASE=$(cat "$out/base.id")" --build-arg "TFSUP=$(cat "$out/tfsup.id")" \
            --file images/frameworks/Dockerfile -
    exit
fi

mkdir -p "$out/binary"
exec 9>"$cache/images.lock"
flock 9

if [ -z "$base" ] || ! { have "$base" || { ! have "$local_base" && engine pull --quiet "$base"; }; }; then
    have "$local_base" || make_base
    base=$local_base
fi
echo "$base" >"$out/base.id"

# The same as the top-level Dockerfile's last stage, without compiling everything a second time.
cp "$binary" "$out/binary/tfsup"
printf 'FROM scratch\nCOPY tfsup /\nENTRYPOINT ["/tfsup"]\n' >"$out/binary/Dockerfile"
build tfsup "$out/binary"

build tfsup-minio --build-arg "BASE=$base" --file "$images/minio/Dockerfile" "$cache/servers/bin"
build tfsup-dnsmasq --build-arg "BASE=$base" "$images/dnsmasq"
build tfsup-tensorflow --build-arg "BASE=$base" "$images/tensorflow"
