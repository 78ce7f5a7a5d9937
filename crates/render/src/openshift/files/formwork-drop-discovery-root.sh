#!/bin/bash
# A host that ran discovery from its disk still has that system beside the installed one. Free its space.
set -euo pipefail

mount --options remount,rw /sysroot
for system in rhcos install; do rpm-ostree cleanup --rollback --os="$system"; done
systemctl stop rpm-ostreed.service
rm --recursive --force /sysroot/ostree/deploy/rhcos
