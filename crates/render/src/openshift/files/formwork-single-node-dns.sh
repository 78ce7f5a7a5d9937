# shellcheck shell=bash disable=SC2154
# Lets a single node resolve its own cluster's names. The lines above set `name`, `domain` and `address`.
# With the argument `dnsmasq` it configures the name server; NetworkManager calls it to put that server first.
set -euo pipefail

overrides=/etc/default/sno_dnsmasq_configuration_overrides
# shellcheck source=/dev/null
[[ ! -e $overrides ]] || source "$overrides"
cluster=${SNO_CLUSTER_NAME_OVERRIDE:-$name}.${SNO_BASE_DOMAIN_OVERRIDE:-$domain}
address=${SNO_DNSMASQ_IP_OVERRIDE:-$address}

case $#:${*: -1} in
1:dnsmasq)
    printf "address=/%s.$cluster/$address\n" api api-int apps >/etc/dnsmasq.d/single-node.conf
    ;;
2:up | 2:dhcp[46]-change | 2:connectivity-change)
    given=/run/NetworkManager/resolv.conf
    {
        echo "search $cluster $(sed --quiet 's/^search //p' "$given")"
        echo "nameserver $address"
        sed '/^search /d' "$given"
    } >/etc/resolv.conf.new
    chmod 644 /etc/resolv.conf.new
    mv /etc/resolv.conf.new /etc/resolv.conf
    ;;
esac
