#!/bin/sh
# Usage: sysroot.sh DIR amd64|arm64
# Fills DIR with the headers and static archives that tfsup links, whatever the host has installed: Debian 13's -dev
# packages, and curl, cJSON and cmocka built from Debian's sources. (Debian has no archive of the last two, and its
# libcurl.a needs GSSAPI, which has none either, and does not use c-ares.)
# It follows the suite and pins nothing, since Debian removes superseded files. It records what was used:
#   DIR/versions.txt   PACKAGE VERSION SOURCE SOURCE-VERSION, with the licence in DIR/usr/share/doc/PACKAGE/copyright
#   DIR/archives.txt   ARCHIVE PACKAGE
#   DIR/.complete      made last
set -eu

here=$(dirname "$(realpath "$0")")
# shellcheck source=images/build/private-apt.sh
. "$here/private-apt.sh"
arch=$2
case $arch in
amd64) processor=x86_64 ;;
arm64) processor=aarch64 ;;
*) echo "tfsup builds for amd64 and arm64, not for $arch" >&2 && exit 2 ;;
esac
triplet=$processor-linux-gnu
root=$(realpath -m "$1")
work=$root.work
# libbz2-1.0 holds the licence of libbz2-dev.
packages='libc6 libc6-dev linux-libc-dev libssl-dev libc-ares-dev libseccomp-dev libexpat1-dev libevent-dev
    zlib1g-dev libzstd-dev libarchive-dev libacl1-dev nettle-dev liblzma-dev libbz2-dev libbz2-1.0 libxxhash-dev'

# Checkouts that share a cache may ask for the same sysroot at once.
mkdir -p "$(dirname "$root")"
exec 8>"$root.lock"
flock 8
[ ! -e "$root/.complete" ] || exit 0

"$here/apt-install.sh" gcc libc6-dev make cmake dpkg-dev debian-archive-keyring ca-certificates
cc=gcc ar=ar
if [ "$arch" != "$(dpkg --print-architecture)" ]; then
    "$here/apt-install.sh" "gcc-$(echo "$triplet" | tr _ -)" qemu-user
    cc=$triplet-gcc ar=$triplet-ar
fi

rm -rf "$root" "$work"
mkdir -p "$root" "$work"
cd "$work"

# Unpacks source package $1 into ./$1, from the first of the remaining arguments' suites that still serves it.
fetch_source() {
    name=$1
    shift
    for from; do
        rm -f "$name"_*
        if private_apt source --only-source --download-only "$name/$from" >/dev/null; then
            dpkg-source -q --no-check -x "$name"_*.dsc "$name"
            version=$(sed -n 's/^Version: //p' "$name"_*.dsc | head -n 1)
            echo "$name $version $name $version" >>"$root/versions.txt"
            echo "lib$name.a $name" >>"$root/archives.txt"
            install -D -m 644 "$name/debian/copyright" "$root/usr/share/doc/$name/copyright"
            return
        fi
    done
    echo "no suite serves the source of $name (tried $*)" >&2
    exit 1
}

echo "fetching Debian's $suite libraries into $1" >&2
private_apt_start "$arch" deb deb-src
# shellcheck disable=SC2086 # a list of words
private_apt download $packages
for deb in *.deb; do
    dpkg-deb -X "$deb" "$root" >files
    sed -n "s|^.*/\(.*\.a\)$|\1 ${deb%%_*}|p" files >>"$root/archives.txt"
    # shellcheck disable=SC2016 # dpkg-deb expands these fields
    dpkg-deb -W --showformat '${Package} ${Version} ${source:Package} ${source:Version}\n' "$deb" \
        >>"$root/versions.txt"
done
ln -s usr/lib "$root/lib"
[ ! -d "$root/usr/lib64" ] || ln -s usr/lib64 "$root/lib64"
lib=$root/usr/lib/$triplet
# A cross compiler would take the headers of its own libc first, if they are installed.
headers="-isystem $root/usr/include/$triplet -isystem $root/usr/include"
flags="--sysroot=$root $headers -B$lib -O2 -ffunction-sections -fdata-sections"

# Builds ./$1 in ./$1-build with cmake, against the sysroot alone. The other arguments are cmake's.
cmake_build() {
    name=$1
    shift
    echo "building $name" >&2
    {
        cmake -S "$name" -B "$name-build" -DBUILD_SHARED_LIBS=OFF -DCMAKE_C_COMPILER="$cc" -DCMAKE_C_FLAGS="$flags" \
            -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR="$processor" -DCMAKE_LIBRARY_ARCHITECTURE="$triplet" \
            -DCMAKE_SYSROOT="$root" -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY \
            -DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY -DCMAKE_EXE_LINKER_FLAGS="-static -L$lib" "$@" &&
            cmake --build "$name-build"
    } >"$name.log" 2>&1 || { tail -n 40 "$name.log" >&2 && exit 1; }
}

fetch_source cjson "$suite" "$suite-security"
# shellcheck disable=SC2086
"$cc" $flags -c cjson/cJSON.c -o cJSON.o
"$ar" rcs "$lib/libcjson.a" cJSON.o
install -D -m 644 cjson/cJSON.h "$root/usr/include/cjson/cJSON.h"

fetch_source curl "$suite-backports" "$suite-security" "$suite"
set --
for option in ENABLE_ARES CURL_USE_OPENSSL OPENSSL_USE_STATIC_LIBS CURL_DISABLE_OPENSSL_AUTO_LOAD_CONFIG \
    CMAKE_UNITY_BUILD BUILD_STATIC_LIBS; do
    set -- "$@" "-D$option=ON"
done
for feature in DICT FILE FTP GOPHER IMAP IPFS LDAP LDAPS MQTT POP3 RTSP SMB SMTP TELNET TFTP NETRC COOKIES ALTSVC HSTS \
    DOH WEBSOCKETS; do
    set -- "$@" "-DCURL_DISABLE_$feature=ON"
done
for option in BUILD_CURL_EXE BUILD_TESTING BUILD_EXAMPLES BUILD_LIBCURL_DOCS BUILD_MISC_DOCS \
    ENABLE_CURL_MANUAL ENABLE_THREADED_RESOLVER CURL_USE_LIBPSL CURL_USE_LIBSSH2 USE_LIBIDN2 USE_NGHTTP2 CURL_BROTLI \
    CURL_ZSTD CURL_ZLIB CURL_USE_PKGCONFIG; do
    set -- "$@" "-D$option=OFF"
done
cmake_build curl "$@" -DCMAKE_C_STANDARD_LIBRARIES="-lz -lzstd" -DCARES_LIBRARY="$lib/libcares.a" \
    -DCURL_CA_BUNDLE=none -DCURL_CA_PATH=none
cp curl-build/lib/libcurl.a "$lib/"
install -D -m 644 -t "$root/usr/include/curl" curl/include/curl/*.h

# The unit tests link as the binary does.
fetch_source cmocka "$suite"
cmake_build cmocka -DWITH_EXAMPLES=OFF
cp cmocka-build/src/libcmocka.a "$lib/"
cp cmocka/include/cmocka.h "$root/usr/include/"

cd /
rm -rf "$work"
touch "$root/.complete"
