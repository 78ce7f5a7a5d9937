#!/bin/bash
# Installs the NetworkManager profiles that were written for this machine, under its cards' real names.
#
# Each /etc/assisted/network/host*/ holds profiles and mac_interface.ini, whose lines are MAC=LOGICAL-NAME.
# This runs in the initrd too, so it keeps to bash, mkdir, rm and sleep. ROOT prefixes every path.
set -euo pipefail
shopt -s nullglob
root=${ROOT:-}
umask 077

declare -A card_with real_name

find_cards() {
    local card mac
    card_with=()
    for card in "$root"/sys/class/net/*; do
        # Bonds and VLANs borrow a card's address, and a bond's ports borrow the bond's.
        [[ -e $card/device ]] || continue
        if [[ -r $card/bonding_slave/perm_hwaddr ]]; then mac=$(<"$card/bonding_slave/perm_hwaddr"); else mac=$(<"$card/address"); fi
        [[ -z $mac ]] || card_with[${mac,,}]=${card##*/}
    done
}

# Drivers announce cards one by one: wait until the list has stood still, 30 s at most.
settle() {
    local second still=0 before=
    for ((second = 0; second < 30; second++)); do
        find_cards
        if [[ -n $before && ${card_with[*]} == "$before" ]]; then still=$((still + 1)); else still=0; fi
        before=${card_with[*]}
        [[ -z $before ]] || ((still < ${SETTLE_SECONDS:-3})) || return 0
        sleep 1
    done
}

# Sets `renamed`. A VLAN that is named after its card follows it, cut to the kernel's 15 characters.
rename() {
    local parent=${1%.*} suffix=.${1##*.}
    if [[ -n $1 && -n ${real_name[$1]:-} ]]; then
        renamed=${real_name[$1]}
    elif [[ -n $parent && -n ${real_name[$parent]:-} ]]; then
        renamed=${real_name[$parent]:0:15-${#suffix}}$suffix
    elif ((${#1} > 15)) && [[ $1 == *.* ]]; then
        renamed=${parent:0:15-${#suffix}}$suffix
    else
        renamed=$1
    fi
}

# Each name is looked up once, so two cards may swap names.
install_profile() {
    local line renamed
    while IFS= read -r line; do
        case ${line%%=*} in
        interface-name | parent | master | controller | primary | active_slave)
            rename "${line#*=}"
            line=${line%%=*}=$renamed
            ;;
        esac
        printf '%s\n' "$line"
    done <"$1" >"$2"
}

target=$root/etc/NetworkManager/system-connections
[[ ! -e $root/etc/initrd-release ]] || target=$root/etc/coreos-firstboot-network

sleep "${DELAY_SECONDS:-0}"
settle
matched=
for host in "$root"/etc/assisted/network/host*; do
    real_name=()
    while IFS='=' read -r mac logical; do
        [[ -z ${card_with[$mac]:-} ]] || real_name[$logical]=${card_with[$mac]}
    done <"$host/mac_interface.ini"
    ((${#real_name[@]} > 0)) || continue

    if [[ -z $matched ]]; then
        mkdir -p "$target"
        rm -f "$target"/*
    fi
    matched=yes
    for profile in "$host"/*.nmconnection; do
        install_profile "$profile" "$target/${host##*/}-${profile##*/}"
    done
    [[ ! -e $host/hostname ]] || echo "$(<"$host/hostname")" >"$root/proc/sys/kernel/hostname"
    echo "Installed the network profiles of ${host##*/}"
done
[[ -n $matched ]] || echo "No static network configuration names a card of this machine (${!card_with[*]}); it will use DHCP"
