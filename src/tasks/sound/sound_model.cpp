#include "tasks/sound/sound_model.h"

#include <future>

#include "engine/checks.h"
#include "engine/sampling.h"
#include "io/audio/audio.h"
#include "io/file.h"
#include "io/tensors/npy.h"
#include "tasks/sound/lyrics.h"
#include "tasks/sound/workload.h"

namespace tachy {
namespace {

constexpr auto kUse = Option::Use::request;
constexpr auto kPrompt = Option::text("prompt", "The sound, or the music's style").in(kUse).mandatory();
constexpr auto kLyrics = Option::text("lyrics", "The words to sing, if the model sings", "FILE").in(kUse);
// Each model has a lower limit of its own.
constexpr auto kSeconds =
    Option::number("seconds", "Length (default: the model's)", 0.1, 86'400).shown_as("N").in(kUse);
constexpr auto kSteps = Option::integer("steps", "Sampler steps (default: the model's)", 1, 1000).in(kUse);
constexpr auto kGuidance =
    Option::number("guidance", "Guidance scale, if it has one (default: the model's)", 0, 100).in(kUse);
constexpr auto kNoise = Option::data("noise", "All that the sampler draws, in order", "FILE.npy").in(kUse);

std::string lyrics_of(const Field& field) {
  if (const auto* file = std::get_if<File>(&field.value)) {
    return sound::clean_lyrics(io::map_file(file->path).bytes(), file->path.string());
  }
  const std::optional<std::string_view> bytes = bytes_of(field);
  return sound::clean_lyrics(bytes ? *bytes : std::string_view(text_of(field)), "'lyrics'");
}

std::vector<float> noise_of(const Field& field, int64_t width) {
  if (const auto* file = std::get_if<File>(&field.value)) return io::read_npy(file->path, std::nullopt, width);
  constexpr int64_t kMostNumbers = int64_t{1} << 26;
  const std::string expected = fmt::format("floats [rows, {}]: a row for each latent of each draw", width);
  const ArrayView rows = numbers_of(field, 2, expected, kMostNumbers);
  if (rows.shape.size() != 2 || rows.shape[1] != width) throw unexpected(field, expected);
  return read_floats(rows);
}

// On one thread, a long sound's noise would take as long as a step of its sampler.
std::vector<float> seeded_rows(uint64_t seed, int64_t first, int64_t rows, int64_t width) {
  constexpr uint64_t kFarApart = 0x9E3779B97F4A7C15;  // So that no later draw is the first of a nearby seed.
  const int64_t share = std::max(ceil_div(1 << 15, width), ceil_div(rows, 8));
  std::vector<std::future<std::vector<float>>> parts;
  for (int64_t row = 0; row < rows; row += share) {
    parts.push_back(std::async(row == 0 ? std::launch::deferred : std::launch::async, seeded_noise,
                               seed + kFarApart * (first + row), std::min(share, rows - row) * width));
  }
  std::vector<float> noise;
  noise.reserve(rows * width);
  for (auto& part : parts) {
    const std::vector<float> numbers = part.get();
    noise.insert(noise.end(), numbers.begin(), numbers.end());
  }
  return noise;
}

std::string encode_sound(const Result& result, std::string_view extension) {
  const auto& audio = std::get<ArrayView>(result.fields[0].value);
  const std::span samples(static_cast<const float*>(audio.data), element_count(audio.shape));
  return io::encode_audio(samples, audio.shape[1], static_cast<int64_t>(number_of(result.fields[1])),
                          extension == ".wav" ? io::AudioFormat::wav : io::AudioFormat::flac);
}

}  // namespace

const Task sound::kTask{
    .name = "sound",
    .noun = "a text-to-sound model",
    .command = "sound",
    .summary = "Turn a prompt into sound or music",
    .out = "FILE.wav|FILE.flac|FILE.npy",
    .options = {kPrompt, kLyrics, kSeconds, kSteps, kGuidance, kSeed, kNoise, kSeconds.in(Option::Use::workload),
                kSteps.in(Option::Use::workload), kSeconds.in(Option::Use::samples), kSteps.in(Option::Use::samples)},
    .encode = encode_sound,
    .has_large_results = true};

std::vector<float> SoundNoise::draw(int64_t rows) {
  const int64_t first = std::exchange(drawn_, drawn_ + rows);
  if (given_.empty()) return seeded_rows(seed_, first, rows, width_);
  if (drawn_ * width_ > std::ssize(given_)) {
    throw Error("the noise has {} rows; this request needs at least {}", given_.size() / width_, drawn_);
  }
  return {given_.begin() + first * width_, given_.begin() + drawn_ * width_};
}

void SoundNoise::check_used() const {
  if (drawn_ * width_ >= std::ssize(given_)) return;
  throw Error("the noise has {} rows; this request needs {}", given_.size() / width_, drawn_);
}

SoundModel::SoundModel(const Source& source, const Options& options)
    : Model(options), fields_(source.family.options_to(kUse)) {}

SoundRequest SoundModel::request_of(const Options& given, double usual_seconds) const {
  const SoundSpec limits = spec();
  const double seconds = given.number(kSeconds).value_or(usual_seconds);
  if (seconds > limits.most_seconds) {
    throw Error("the length is {} seconds; this model makes at most {}", seconds, limits.most_seconds);
  }
  const auto seed = static_cast<uint64_t>(given.integer(kSeed).value_or(0));
  const std::optional<double> usual_guidance = limits.usual_guidance;
  return {.seconds = seconds,
          .steps = given.integer(kSteps).value_or(limits.usual_steps),
          .guidance = usual_guidance ? given.number(kGuidance).value_or(*usual_guidance) : 1,
          .seed = seed,
          .noise = {limits.noise_width, seed},
          .fields = given};
}

Result SoundModel::run(Fields fields, Runner& runner) {
  const SoundSpec limits = spec();
  const Options given(fields_, fields, sound::kTask.noun);
  SoundRequest request = request_of(given, limits.usual_seconds);
  request.prompt = *given.text(kPrompt);
  check_prompt(request.prompt);
  if (const Field* lyrics = given.find(kLyrics)) request.lyrics = lyrics_of(*lyrics);
  if (!request.lyrics.empty() && !limits.takes_lyrics) throw Error("this model does not sing; leave out the lyrics");
  if (const Field* noise = given.find(kNoise)) {
    std::vector<float> rows = noise_of(*noise, limits.noise_width);
    if (rows.empty() || !all_finite(rows)) throw Error("the noise is empty, or holds NaN or an infinity");
    request.noise = {limits.noise_width, 0, std::move(rows)};
  }
  if (given.has(kGuidance) && !limits.usual_guidance) {
    runner.reporter.log("warning", "this model takes no guidance, so that setting changes nothing");
  }

  std::vector<float> samples = generate(request, runner);
  request.noise.check_used();
  if (!all_finite(samples)) {
    throw Error("a sample is not finite, so the weights are probably damaged; save or download them again");
  }
  const int64_t frames = std::ssize(samples) / limits.channels;
  const auto rate = static_cast<double>(limits.sample_rate);
  return {{float_field("audio", {frames, limits.channels}, std::move(samples)), number_field("sample_rate", rate)},
          fmt::format(": {:.1f} s at {} Hz", static_cast<double>(frames) / rate, limits.sample_rate)};
}

std::string SoundModel::metadata() const {
  const SoundSpec limits = spec();
  return fmt::format(R"({{"sample_rate": {}, "channels": {}, "max_seconds": {}}})", limits.sample_rate, limits.channels,
                     limits.most_seconds);
}

std::vector<std::string> SoundModel::describe(const Reporter& /*reporter*/) {
  const SoundSpec limits = spec();
  std::vector<std::string> lines = describe_network();
  lines.push_back(fmt::format("sound      {} at {} Hz; {} s by default and at most {}, in {} steps",
                              limits.channels == 1 ? "mono" : "stereo", limits.sample_rate, limits.usual_seconds,
                              limits.most_seconds, limits.usual_steps));
  return lines;
}

std::unique_ptr<Workload> SoundModel::workload(Workload::Purpose /*purpose*/) {
  return sound::made_up_requests(*this, request_of(options_, spec().timed_seconds));
}

Samples SoundModel::samples(const std::filesystem::path& data, const Reporter& /*reporter*/) {
  constexpr size_t kUsualPrompts = 4;
  SoundRequest request = request_of(options_, spec().usual_seconds);
  request.is_sample = true;
  Samples samples{.blueprint = blueprint_for(request), .has_noise = true};
  for (const auto& [name, prompt] : choose_lines(data, sample_count(kUsualPrompts))) {
    check_prompt(prompt);
    request.prompt = prompt;
    request.seed = samples.cases.size();
    const auto run = [this, request](Runner& runner, const Variation& variation) {
      SoundRequest varied = request;
      varied.seed = variation.seed.value_or(request.seed);
      varied.noise = {spec().noise_width, varied.seed};
      return Output{generate(varied, runner)};
    };
    samples.cases.push_back({name, run, prompt});
  }
  return samples;
}

}  // namespace tachy
