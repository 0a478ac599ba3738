#include "tasks/chat/token_stream.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/checks.h"
#include "graph/routines.h"

namespace tachy {
namespace {

// A run cannot be stopped, and longer ones gain a CPU nothing.
constexpr size_t kLongestOnCpu = 512;

void check_sampling(const Sampling& sampling) {
  if (!(sampling.temperature >= 0) || std::isinf(sampling.temperature)) {
    throw Error("the temperature is {}; expected a finite number from 0 on", sampling.temperature);
  }
  if (sampling.top_k < 0) throw Error("top_k is {}; expected a count, or 0 for all", sampling.top_k);
  if (!(sampling.top_p >= 0) || sampling.top_p > 1) throw Error("top_p is {}; expected 0 to 1", sampling.top_p);
}

// A decoder ends with the draw, and a step that copies the token to the output. So the logits are still in the scratch
// memory after a run. As an output, they would cross to the host for every token of every request.
size_t step_of_draw(const EntryPoint& decode) {
  const size_t step = decode.steps.size() - 2;
  const auto* draw = std::get_if<RoutineCall>(&decode.steps.at(step).work);
  if (draw == nullptr || draw->routine != Routine::sample) throw Error("the decoder does not end by drawing a token");
  return step;
}

const View& logits_in(const EntryPoint& decode) {
  return std::get<RoutineCall>(decode.steps[step_of_draw(decode)].work).operands.front();
}

}  // namespace

TokenStream::TokenStream(DecoderGraph graph, Runner& runner) : graph_(std::move(graph)), runner_(runner) {
  runner.load(graph_.blueprint);
}

std::optional<TokenSource::Start> TokenStream::start(std::span<const int32_t> prompt, const Sampling& sampling,
                                                     const std::function<bool()>& is_wanted) {
  drawn_.reset();
  check_sampling(sampling);
  check(prompt, 1);
  sampling_ = sampling;
  // The last token goes the way of a drawn one, so that a run needs neither the head nor most of the last layer.
  const std::span before_last = prompt.first(prompt.size() - 1);
  rewind(std::ranges::mismatch(cached_, before_last).in1 - cached_.begin());
  const int64_t reused = std::ssize(cached_);
  while (cached_.size() < before_last.size()) {
    if (!is_wanted()) return std::nullopt;
    const std::span rest = before_last.subspan(cached_.size());
    append(runner_.engine().is_on_gpu() ? rest : rest.first(std::min(rest.size(), kLongestOnCpu)));
  }
  return Start{draw_after(prompt.back()), reused};
}

int32_t TokenStream::next() {
  if (!drawn_) throw Error("there is no prompt to continue");
  if (std::ssize(cached_) + 2 > context()) throw Error("the context of {} tokens is full", context());
  return draw_after(*std::exchange(drawn_, std::nullopt));
}

std::span<float> TokenStream::logits() {
  if (!std::exchange(has_logits_, true)) {
    const Ports ports = runner_.ports(0);
    const View& place = logits_in(ports.entry);
    logits_.resize(graph_.vocabulary);
    ports.executor.read(place.buffer, place.offset * sizeof(float), std::as_writable_bytes(std::span(logits_)));
  }
  return logits_;
}

int32_t TokenStream::redraw(const Sampling& sampling) {
  const Ports ports = runner_.ports(0);
  const View& place = logits_in(ports.entry);
  ports.executor.write(place.buffer, place.offset * sizeof(float), std::as_bytes(logits()));
  write_sampling(sampling, cached_.size() - 1);
  for (size_t step = step_of_draw(ports.entry); step < ports.entry.steps.size(); ++step)
    ports.executor.run_step(0, step);
  return read_token();
}

std::vector<float> TokenStream::score(std::span<const int32_t> tokens, int64_t first) {
  check(tokens, 0);
  rewind(0);
  while (std::ssize(cached_) < first) append(tokens.first(first).subspan(cached_.size()));
  std::vector<float> logits((tokens.size() - first) * graph_.vocabulary);
  for (std::span unwritten(logits); !unwritten.empty();) {
    const int64_t rows = std::min(graph_.runs.back(), std::ssize(tokens) - std::ssize(cached_));
    run(graph_.runs.size(), tokens.subspan(cached_.size(), rows));
    runner_.ports(graph_.runs.size()).read("logits", unwritten.first(rows * graph_.vocabulary));
    unwritten = unwritten.subspan(rows * graph_.vocabulary);
  }
  return logits;
}

size_t TokenStream::append(std::span<const int32_t> tokens) {
  const int64_t rows = std::min(std::ssize(tokens), graph_.runs.back());
  const size_t entry = std::ranges::lower_bound(graph_.runs, rows) - graph_.runs.begin();
  run(entry, tokens.first(rows));
  return entry;
}

void TokenStream::rewind(int64_t length) {
  drawn_.reset();
  const auto has_lost_window = [&](const DecoderGraph::Ring& ring) {
    return std::max<int64_t>(length + 1 - ring.window, 0) < furthest_ - ring.capacity;
  };
  cached_.resize(std::ranges::any_of(graph_.rings, has_lost_window) ? 0 : length);
  if (cached_.empty()) furthest_ = 0;
}

void TokenStream::check(std::span<const int32_t> tokens, int64_t room) const {
  if (tokens.empty()) throw Error("the prompt has no tokens; expected at least one");
  if (std::ssize(tokens) + room > context()) {
    throw Error("the prompt has {} tokens, and the context of {} leaves no room for a reply; raise --context",
                tokens.size(), context());
  }
  check_tokens(tokens, graph_.vocabulary);
}

void TokenStream::run(size_t entry, std::span<const int32_t> tokens) {
  std::vector<int32_t> positions(tokens.size());
  std::iota(positions.begin(), positions.end(), static_cast<int32_t>(cached_.size()));
  const Ports ports = runner_.ports(entry);
  ports.write("tokens", tokens);
  ports.write("positions", positions);
  ports.write("first", std::span(positions).first(1));
  ports.write("count", std::array{static_cast<int32_t>(tokens.size())});
  if (entry == 0) write_sampling(sampling_, cached_.size());
  furthest_ = std::max(furthest_, std::ssize(cached_) + std::ssize(tokens));
  runner_.run(entry);
  cached_.insert(cached_.end(), tokens.begin(), tokens.end());
}

void TokenStream::write_sampling(const Sampling& sampling, size_t position) {
  const auto mixed = [](uint32_t seed, uint64_t word) { return random_bits(seed, static_cast<uint32_t>(word)); };
  const auto most = static_cast<float>(std::min(sampling.top_k, graph_.vocabulary));
  runner_.ports(0).write("sampling", std::array{sampling.temperature, most, sampling.top_p});
  runner_.ports(0).write("seed", std::array{mixed(mixed(mixed(0, sampling.seed >> 32), sampling.seed), position)});
}

int32_t TokenStream::draw_after(int32_t token) {
  has_logits_ = false;
  run(0, {&token, 1});
  return read_token();
}

int32_t TokenStream::read_token() {
  int32_t token = 0;
  runner_.ports(0).read("token", std::span(&token, 1));
  if (token < 0) {
    rewind(0);
    throw Error("the model's logits are not finite; its weights may be damaged, or need a wider --precision");
  }
  drawn_ = token;
  return token;
}

}  // namespace tachy
