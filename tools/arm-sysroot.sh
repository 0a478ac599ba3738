#!/usr/bin/env bash
# Unpacks Debian's arm64 builds of tachy's libraries into FOLDER/sysroot, and their notices into FOLDER/licenses.
# It needs no root, and leaves this machine's packages and package lists alone. Usage: arm-sysroot.sh FOLDER
set -euo pipefail
folder=$(realpath --canonicalize-missing "$1")
state=$folder/apt sysroot=$folder/sysroot licenses=$folder/licenses
mapfile -t libraries < <(grep -e '-dev$' "$(dirname "$0")/../packages/debian.txt" | grep -Ev 'gmock|gtest|rapidcheck')

rm -rf "$state" "$sysroot" "$licenses"
mkdir -p "$state"/{lists,archives}/partial "$sysroot" "$licenses"
cat >"$state/apt.conf" <<END
APT { Architecture "arm64"; Sandbox::User "$(id --user --name)"; };
Dir { State "$state"; State::status "/dev/null"; Cache "$state"; };
Debug::NoLocking "true";
#clear APT::Architectures;
#clear APT::Update;
APT::Architectures { "arm64"; };
END
apt=(apt-get --quiet=2 --config-file "$state/apt.conf")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends libgomp1 "${libraries[@]}"
for package in "$state"/archives/*.deb; do
  dpkg-deb --extract "$package" "$sysroot"
done
rm -rf "$state"

# An absolute link would lead to this machine's own files.
find "$sysroot" -type l -lname '/*' | while read -r link; do
  ln --symbolic --force --no-dereference --relative "$sysroot$(readlink "$link")" "$link"
done

for notice in "$sysroot"/usr/share/doc/{cppzmq,lib,nlohmann}*/copyright; do
  cp "$notice" "$licenses/$(basename "$(dirname "$notice")").txt"
done
# Debian's notices refer to these texts instead of repeating them.
cp --dereference /usr/share/common-licenses/{Apache-2.0,CC0-1.0,GPL-2,GPL-3,LGPL-2,LGPL-2.1,LGPL-3} "$licenses"
