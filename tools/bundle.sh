#!/usr/bin/env bash
# Packs the program, the library, the Python package and their shared libraries into a folder that runs on other Linux
# machines, if their glibc and libstdc++ are no older than this one's. NVIDIA's libraries are the host's too.
# Usage: bundle.sh BUILD
set -euo pipefail
tachy=$1/tachy library=$1/libtachy.so.1 bundle=$1/bundle
limit_mb=40
left_to_host='^(libc|libdl|libgcc_s|libm|libmvec|libpthread|libresolv|librt|libstdc\+\+)\.so'
compiled_in=(cppzmq-dev libcli11-dev libhwy-dev libstb-dev nlohmann-json3-dev)

add_notice() {
  cp "/usr/share/doc/$1/copyright" "$bundle/licenses/$1.txt"
}

rm -rf "$bundle"
mkdir -p "$bundle"/{bin,lib,licenses,python}
install --strip "$tachy" "$bundle/bin/tachy"
patchelf --set-rpath '$ORIGIN/../lib' "$bundle/bin/tachy"
install --strip "$library" "$bundle/lib"
patchelf --set-rpath '$ORIGIN' "$bundle/lib/libtachy.so.1"
ln --symbolic libtachy.so.1 "$bundle/lib/libtachy.so"
cp --recursive LICENSE include share "$bundle"
cp --recursive python/tachy "$bundle/python"
ln --symbolic ../../bin ../../lib "$bundle/python/tachy"

ldd "$tachy" | while read -r name arrow path _; do
  [[ $arrow == '=>' && ! $name =~ $left_to_host ]] || continue
  install --mode=644 "$path" "$bundle/lib/$name"
  patchelf --set-rpath '$ORIGIN' "$bundle/lib/$name"
  add_notice "$(dpkg-query --search "*/$name" | sed 's/:.*//;q')"
done
for package in "${compiled_in[@]}"; do
  add_notice "$package"
done
# Debian's notices refer to these texts instead of repeating them.
cp --dereference /usr/share/common-licenses/{Apache-2.0,CC0-1.0,GPL-2,GPL-3,LGPL-2,LGPL-2.1,LGPL-3} "$bundle/licenses"

size_mb=$(du --summarize --block-size=1MB "$bundle" | cut -f1)
if ((size_mb >= limit_mb)); then
  echo "$bundle takes $size_mb MB; it must stay under $limit_mb MB" >&2
  exit 1
fi
"$bundle/bin/tachy" --help >/dev/null
echo "$bundle: $size_mb MB"
