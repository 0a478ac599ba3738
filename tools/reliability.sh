#!/usr/bin/env bash
# The checks that take too long for `make test`. `make reliability` runs them all.
# Usage: reliability.sh BUILD [soak] [fuzz] [threads]
#
#   soak     32 clients, good and bad, on BUILD/tachy, for SOAK_SECONDS (600)
#   fuzz     each libFuzzer target under ASan and UBSan, for FUZZ_SECONDS (60); the corpora stay in BUILD/fuzz/work
#   threads  the server's tests and a short soak under ThreadSanitizer
set -euo pipefail
build=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
export PYTHONPATH=$PWD/tools/oracle:$PWD/tests/serve OMP_NUM_THREADS=1 CMAKE_GENERATOR=Ninja
jobs=${JOBS:-$(nproc)}

soak() {
  TACHY=$build/tachy python3 tests/serve/soak.py --seconds "${SOAK_SECONDS:-600}"
}

fuzz() {
  local names work=$build/fuzz/work
  mapfile -t names < <(basename --suffix=.cpp tests/fuzz/*.cpp)
  tools/install-debian.sh packages/debian-fuzz.txt
  cmake -S . -B "$build/fuzz" --log-level=WARNING -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER=clang++-19 \
    -DCMAKE_CXX_FLAGS="-Og -gline-tables-only -D_GLIBCXX_ASSERTIONS -fno-sanitize-recover=all \
      -fsanitize=address,undefined,fuzzer-no-link"
  cmake --build "$build/fuzz" --parallel "$jobs" --target "${names[@]/#/fuzz_}"
  python3 tests/fuzz/seeds.py "$work"
  for name in "${names[@]}"; do
    TACHY_FUZZ=$work TACHY_CACHE=$work "$build/fuzz/fuzz_$name" "$work/$name" -artifact_prefix="$work/$name-" \
      -max_total_time="${FUZZ_SECONDS:-60}" -timeout=20 -malloc_limit_mb=512 2>"$work/$name.log" ||
      { tail -n 60 "$work/$name.log" && false; }
    echo "$name: $(grep DONE "$work/$name.log")"
  done
}

threads() {
  cmake -S . -B "$build/threads" --log-level=WARNING -DTACHY_SANITIZE_THREADS=ON
  cmake --build "$build/threads" --parallel "$jobs" --target tachy serve_tests scripted_server
  # A report ends the server with a status that fails its test.
  export TSAN_OPTIONS=halt_on_error=1
  ctest --test-dir "$build/threads" --tests-regex '^serve$' --output-on-failure
  TACHY=$build/threads/tachy pytest tests/serve
  TACHY=$build/threads/tachy python3 tests/serve/soak.py --seconds 60 --sanitized
}

(($#)) || set -- soak fuzz threads
for part; do
  case $part in
    soak | fuzz | threads) "$part" ;;
    *) echo "'$part' is no check; expected soak, fuzz or threads" >&2 && exit 2 ;;
  esac
done
