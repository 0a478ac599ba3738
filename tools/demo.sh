#!/usr/bin/env bash
# Acts on a small generated checkpoint and compares with LeRobot's answer. Usage: demo.sh TACHY FOLDER
set -euo pipefail
tachy=$1 folder=$2
oracle=tools/oracle/pi05.py case=tests/fixtures/pi05/two_cameras

step() {
  printf '\n# %s\n' "$1"
  (PS4='$ ' && set -x && "${@:2}")
}

step "Make a SYNTHETIC π0.5 checkpoint: LeRobot's format, small random weights. Its actions are of no use to a robot." \
  python3 $oracle checkpoint "$folder/model" --seed 1 --size small

step "See what it takes and gives." \
  "$tachy" inspect "$folder/model"

step "Turn two camera frames, a state and a prompt into actions." \
  "$tachy" act "$folder/model" \
  --image base_0_rgb=$case/base_0_rgb.png --image left_wrist_0_rgb=$case/left_wrist_0_rgb.png \
  --state=-0.21,0.05,0.93,3.05,-0.31,0.12,0.031,-0.029 --prompt "pick up the red block and put it in the bowl" \
  --noise $case/noise.npy --precision fp32 --out "$folder/actions.npy"

step "Compare them with what LeRobot computes from the same inputs." \
  python3 $oracle compare $case "$folder/actions.npy" --expected expected_small.npy
