#!/bin/bash
# Puts the discovery agent from the image $1 in /usr/local/bin, however long the registry takes to answer.
set -euo pipefail
image=$1

# A pull that was interrupted can leave a copy that podman lists but cannot read.
if podman image exists "$image" && ! podman images "$image" >/dev/null; then
    podman rmi --force "$image" || true
fi

pause=5
until podman image exists "$image" || podman pull "$image"; do
    echo "Cannot pull $image; trying again in $pause s" >&2
    sleep "$pause"
    pause=$((pause < 150 ? pause * 2 : 300))
done

podman run --rm --pull=never --privileged --volume /usr/local/bin:/hostbin "$image" cp /usr/bin/agent /hostbin
