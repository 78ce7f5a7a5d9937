#!/bin/bash
# A root disk on iSCSI keeps the initrd's network up, and its DNS settings never reach the real root. Apply them again.
set -euo pipefail

root=$(findmnt --noheadings --nofsroot --output SOURCE /sysroot)
[[ $(lsblk --inverse --noheadings --output TRAN "$root") == *iscsi* ]] || exit 0
for device in $(nmcli --get-values DEVICE connection show --active); do
    nmcli device reapply "$device" || true
done
