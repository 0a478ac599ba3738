// Prints two chunks of actions, the second continuing the first, for the checkpoint that `make demo` writes.
// Usage: act_cpp MODEL [OPTION=VALUE...]
#include <cstdio>
#include <tachy/tachy.hpp>

namespace {

constexpr int64_t kHeight = 480;
constexpr int64_t kWidth = 640;

void print(const tachy::Actions& actions) {
  for (size_t i = 0; i < actions.values.size(); ++i) {
    std::printf("%.9g%c", actions.values[i], (i + 1) % actions.width ? ' ' : '\n');
  }
}

void print_actions(const tachy::Policy& policy) {
  // A robot reads these from its cameras and its joints.
  std::vector<uint8_t> frame(kHeight * kWidth * 3);
  for (size_t i = 0; i < frame.size(); ++i) frame[i] = i % 251;
  const std::vector<double> state = {-0.21, 0.05, 0.93, 3.05, -0.31, 0.12, 0.031, -0.029};

  tachy::Request request;
  for (const char* camera : {"base_0_rgb", "left_wrist_0_rgb", "right_wrist_0_rgb"}) {
    request.view(camera, frame.data(), {kHeight, kWidth, 3});
  }
  request.set("state", state).set("prompt", "pick up the red block").set("seed", 7);
  const tachy::Actions first = policy.act(request);
  print(first);

  // Real-time chunking: the robot has executed half of that chunk, and executes 2 more rows while the policy works.
  const size_t executed = first.steps / 2;
  request.view("previous_actions", first.row(executed),
               {static_cast<int64_t>(first.steps - executed), static_cast<int64_t>(first.width)});
  request.set("inference_delay", 2).set("seed", 8);
  print(policy.act(request));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) {
    std::fputs("usage: act_cpp MODEL [OPTION=VALUE...]\n", stderr);
    return 2;
  }
  try {
    print_actions(tachy::Policy(argv[1], std::vector<std::string>(argv + 2, argv + argc)));
  } catch (const tachy::Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
