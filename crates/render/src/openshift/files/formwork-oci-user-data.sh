#!/bin/bash
# On Oracle Cloud Infrastructure, runs the instance's user data, which sets up its secondary network card.
set -euo pipefail

tag=/sys/class/dmi/id/chassis_asset_tag
[[ -r $tag && $(<"$tag") == OracleCloud.com ]] || exit 0

encoded=$(mktemp)
status=$(curl --silent --show-error --location --max-time 30 --retry 5 --retry-connrefused --output "$encoded" \
    --write-out '%{http_code}' --header 'Authorization: Bearer Oracle' \
    http://169.254.169.254/opc/v2/instance/metadata/user_data)
case $status in
200) base64 --decode "$encoded" >"$encoded.sh" && ASSISTED_INSTALLER_DISCOVERY_ENV=1 bash "$encoded.sh" ;;
404) echo "This instance has no user data" ;;
*) echo "The metadata service answered $status" >&2 && exit 1 ;;
esac
