#!/bin/sh
# Usage: install-efa.sh URL SHA256
# Takes libfabric and NCCL's plugin from AWS's installer. The installer itself would also replace the system's rdma-core.
set -eu
work=$(mktemp -d) prefix=$(python -c 'import sys; print(sys.prefix)')
debs=aws-efa-installer/DEBS/UBUNTU2204/$(uname -m)

curl --fail --silent --show-error --location --retry 3 --output "$work/installer.tar.gz" "$1"
if ! echo "$2  $work/installer.tar.gz" | sha256sum --check --status; then
    echo "error: hash mismatch: $1 is not the file that the lock names" >&2
    exit 1
fi
tar -xzf "$work/installer.tar.gz" -C "$work" --wildcards \
    "$debs/libfabric1-aws_*.deb" "$debs/libfabric-aws-bin_*.deb" "$debs/libnccl-ofi_*.deb"
for deb in "$work/$debs"/*.deb; do
    dpkg-deb --extract "$deb" "$work/root"
done
# The plugin has the path of its topology files compiled in.
cp -RP "$work/root/opt/amazon" /opt/
rm -r "$work"

ln -sf /opt/amazon/efa/bin/fi_info "$prefix/bin/"
# Open MPI brings a libfabric with no CUDA, and whichever loads first serves the whole process.
ln -sf /opt/amazon/efa/lib/libfabric.so.1 "$prefix/lib/"

# What they need of conda-forge's packages. It comes last, so that the system's own programs keep their libraries.
mkdir -p /opt/amazon/needs
for name in libhwloc.so.15 libnuma.so.1 libatomic.so.1; do
    for file in "$prefix/lib/$name" $(ldd "$prefix/lib/$name" | grep -o "$prefix/lib/[^ ]*"); do
        ln -sf "$file" /opt/amazon/needs/
    done
done
printf '%s\n' /opt/amazon/efa/lib /opt/amazon/ofi-nccl/lib >/etc/ld.so.conf.d/01-envforge-efa.conf
echo /opt/amazon/needs >/etc/ld.so.conf.d/zz-envforge-efa.conf
/sbin/ldconfig -X
