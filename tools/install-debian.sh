#!/usr/bin/env bash
# Installs those Debian or Ubuntu packages of a list that are missing. Usage: install-debian.sh LIST
set -euo pipefail
list=$1

if ! command -v dpkg-query >/dev/null; then
  echo "This is neither Debian nor Ubuntu: assuming that the equivalents of $list are installed." >&2
  exit 0
fi

missing=()
while read -r package; do
  dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
    missing+=("$package")
done <"$list"
((${#missing[@]})) || exit 0

echo "Installing ${missing[*]}"
apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes)
((EUID == 0)) || apt=(sudo "${apt[@]}")
"${apt[@]}" update
"${apt[@]}" install --no-install-recommends "${missing[@]}"
