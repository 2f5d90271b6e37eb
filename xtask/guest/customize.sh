#!/bin/sh
# Finishes the guest's root directory, given as $1. Nothing starts at boot unless a test asks.
set -eu
cd "$1"
rm -rf etc/systemd/system/*.wants etc/apt/sources.list etc/apt/sources.list.d/* etc/resolv.conf
: >etc/resolv.conf
echo guest >etc/hostname
printf '127.0.0.1 localhost guest\n::1 localhost\n' >etc/hosts
# With no id, systemd would take each boot for the first, and enable every service.
echo 0123456789abcdef0123456789abcdef >etc/machine-id
for unit in getty.target ldconfig.service systemd-firstboot.service; do
    ln -sf /dev/null "etc/systemd/system/$unit"
done
