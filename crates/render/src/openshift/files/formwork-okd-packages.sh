#!/bin/bash
# Fedora CoreOS lacks the kubelet and CRI-O that OKD's bootstrap needs: lay them over /usr from the image $1.
set -euo pipefail
shopt -s nullglob
image=$1

# The live system keeps /var in memory, and the bootstrap needs 6 GiB of it.
store=/run/ephemeral.xfsloop
if [[ -e $store ]] && (($(stat --format %s "$store") < 6 << 30)); then
    mount --options remount,size=7G /run
    truncate --size 6G "$store"
    losetup --set-capacity "$(findmnt --noheadings --nofsroot --output SOURCE --target /var)"
    xfs_growfs /var
fi

until podman pull --quiet "$image"; do sleep 5; done
contents=$(podman image mount "$image")

install -d /run/okd-usr/{changes,work} /opt/openshift/openshift /var/lib/kubelet
mount --types overlay --options lowerdir=/usr,upperdir=/run/okd-usr/changes,workdir=/run/okd-usr/work overlay /usr
rpm --upgrade "$contents"/rpms/*
for manifest in "$contents"/manifests/*; do cp --recursive "$manifest" /opt/openshift/openshift/; done
ln --symbolic --force /root/.docker/config.json /var/lib/kubelet/config.json
podman rmi --force "$image"
