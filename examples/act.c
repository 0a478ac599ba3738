// Prints one chunk of actions, for the checkpoint that `make demo` writes. Usage: act_c MODEL [OPTION=VALUE...]
#include <stdio.h>
#include <stdlib.h>
#include <tachy/tachy.h>

enum { kHeight = 480, kWidth = 640, kJoints = 8 };

static tachy_status print_actions(tachy_policy* policy) {
  // A robot reads these from its cameras and its joints.
  static uint8_t frame[kHeight * kWidth * 3];
  for (size_t i = 0; i < sizeof frame; ++i) frame[i] = (uint8_t)(i % 251);
  const int64_t shape[] = {kHeight, kWidth, 3};
  const float state[kJoints] = {-0.21f, 0.05f, 0.93f, 3.05f, -0.31f, 0.12f, 0.031f, -0.029f};
  const int64_t seed = 7;

  const tachy_field request[] = {
      {.name = "base_0_rgb", .type = TACHY_UINT8, .data = frame, .rank = 3, .shape = shape},
      {.name = "left_wrist_0_rgb", .type = TACHY_UINT8, .data = frame, .rank = 3, .shape = shape},
      {.name = "right_wrist_0_rgb", .type = TACHY_UINT8, .data = frame, .rank = 3, .shape = shape},
      {.name = "state", .type = TACHY_FLOAT32, .data = state, .rank = 1, .shape = (int64_t[]){kJoints}},
      {.name = "prompt", .type = TACHY_TEXT, .data = "pick up the red block"},
      {.name = "seed", .type = TACHY_INT64, .data = &seed},
  };
  const size_t width = tachy_policy_action_width(policy);
  const size_t count = tachy_policy_chunk_size(policy) * width;
  float* actions = malloc(count * sizeof *actions);
  const tachy_status status = tachy_policy_act(policy, request, sizeof request / sizeof *request, actions, count);
  for (size_t i = 0; status == TACHY_OK && i < count; ++i) printf("%.9g%c", actions[i], (i + 1) % width ? ' ' : '\n');
  free(actions);
  return status;
}

int main(int argc, char** argv) {
  if (argc < 2) {
    fputs("usage: act_c MODEL [OPTION=VALUE...]\n", stderr);
    return 2;
  }
  tachy_policy* policy = NULL;
  tachy_status status = tachy_policy_load(argv[1], (const char* const*)argv + 2, &policy);
  if (status == TACHY_OK) status = print_actions(policy);
  if (status != TACHY_OK) fprintf(stderr, "error: %s\n", tachy_last_error());
  tachy_policy_free(policy);
  return status != TACHY_OK;
}
