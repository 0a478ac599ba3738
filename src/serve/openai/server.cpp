#include "serve/openai/server.h"

#include <cstdlib>
#include <ctime>
#include <nlohmann/json.hpp>

#include "io/text/printable.h"
#include "serve/openai/chat_work.h"
#include "serve/openai/image_request.h"
#include "serve/openai/parameters.h"
#include "serve/openai/reply_writer.h"
#include "serve/openai/responses_request.h"
#include "serve/transport/listener.h"
#include "tasks/chat/language_model.h"

namespace tachy::serve {
namespace {

// For a model that takes text. Images and videos need more.
constexpr int64_t kMaxTextBytes = 8 << 20;

// What the connections share.
struct Hub {
  [[nodiscard]] std::string trouble() const { return loaded ? queue.trouble() : "the model is loading"; }

  [[nodiscard]] nlohmann::ordered_json listing() const {
    return {{"id", name}, {"object", "model"}, {"created", created}, {"owned_by", "tachy"}};
  }

  [[nodiscard]] std::string metrics() const {
    return gauge("tachy_healthy", trouble().empty(), "1 while /healthz answers 200.") + queue.metrics() +
           (language != nullptr ? chat_work.metrics() : "");
  }

  const std::string name;
  const Family& family;
  Model& model;
  Runner& runner;
  JobQueue queue;
  const OptionTable fields = family.options_to(Option::Use::request);
  const int64_t created = std::time(nullptr);
  std::atomic<bool> loaded = false;
  std::string description;            // Once it is loaded.
  std::vector<std::string> warnings;  // Of the request that runs.
  // OpenAI's API has routes for these.
  LanguageModel* const language = dynamic_cast<LanguageModel*>(&model);
  ImageModel* const images = dynamic_cast<ImageModel*>(&model);
  ChatWork chat_work;
};

std::string images_body(const ImageOrder& order, const std::vector<GeneratedImage>& images) {
  auto data = nlohmann::ordered_json::array();
  for (const GeneratedImage& painting : images) {
    data.push_back({{"b64_json", io::to_base64(io::encode_png(painting.image))},
                    {"seed", order.first.seed + data.size()},
                    {"warnings", painting.warnings}});
  }
  return dump({{"created", std::time(nullptr)}, {"data", std::move(data)}, {"output_format", "png"}});
}

// The model never waits for it: text that the client is not ready for gathers here, and leaves as one event.
class ApiConnection : public Listener::Connection {
 public:
  ApiConnection(Listener& listener, int64_t number, tcp::socket socket, Hub& hub)
      : Connection(listener, number, std::move(socket), hub.language ? kMaxTextBytes : kMaxMessageBytes), hub_(hub) {}

 private:
  // The job that holds it keeps this connection alive.
  using Work = decltype(ApiJob::work);

  void route(const std::string& path) override {
    constexpr std::string_view kModel = "/v1/models/";
    if (path == "/healthz") return show(health_page(hub_.trouble()));
    if (path == "/metrics") return show(metrics_page(hub_.metrics()));
    require_key();
    if (path == "/v1/run" && method() == "POST") return queue(&ApiConnection::run_work);
    if (path == "/v1/run" && !hub_.loaded) throw ApiError(503, hub_.trouble());
    if (path == "/v1/run") return show({200, hub_.description, kJson});
    if (hub_.images && path == "/v1/images/generations") return queue(&ApiConnection::image_work);
    if (hub_.language && path == "/v1/chat/completions") return queue(&ApiConnection::chat_work);
    if (hub_.language && path == "/v1/completions") return queue(&ApiConnection::text_work);
    if (hub_.language && path == "/v1/responses") return queue(&ApiConnection::responses_work);
    if (path == "/v1/models")
      return show({200, dump({{"object", "list"}, {"data", nlohmann::ordered_json::array({hub_.listing()})}}), kJson});
    if (path.starts_with(kModel)) {
      require_served(path.substr(kModel.size()), hub_.name);
      return show({200, dump(hub_.listing()), kJson});
    }
    throw ApiError(404,
                   fmt::format("there is nothing at {:.200}; expected {}{}/v1/run, /v1/models, /healthz or /metrics",
                               path, hub_.images ? "/v1/images/generations, " : "",
                               hub_.language ? "/v1/chat/completions, /v1/completions, /v1/responses, " : ""),
                   "", "unknown_url");
  }

  void queue(Work (ApiConnection::*read)(std::string_view body)) {
    read_body([this, read](const std::string& body) {
      const auto on_error = [this, alive = shared_from_this()](const ApiError& error) {
        post(&ApiConnection::on_error, error);
      };
      hub_.queue.submit({.number = number_, .work = (this->*read)(body), .on_error = on_error});
    });
  }

  ApiJob::Send sender(auto method, auto... arguments) {
    return
        [this, handler = then(method, std::move(arguments)...)]() mutable { asio::post(strand_, std::move(handler)); };
  }

  Work run_work(std::string_view body) {
    packed_ = is_json() ? json_to_msgpack(body) : std::string(body);
    const Fields fields = message_.emplace(packed_, hub_.fields).fields();
    std::ignore = Options(hub_.fields, fields, hub_.family.task.noun);  // A refusal need not wait its turn.
    if (hub_.language) return reply_work(chat::request_of(fields), &ApiConnection::on_run_reply);
    return [this, fields](const Turn& /*turn*/) {
      try {
        hub_.warnings.clear();
        Result result = hub_.model.run(fields, hub_.runner);
        return sender(&ApiConnection::on_result, std::move(result), hub_.warnings);
      } catch (const DeviceError&) {
        throw;
      } catch (const Error& error) {
        throw ApiError(400, error.what());
      }
    };
  }

  Work chat_work(std::string_view body) { return completion_work(Endpoint::chat, body); }
  Work text_work(std::string_view body) { return completion_work(Endpoint::text, body); }

  Work completion_work(Endpoint endpoint, std::string_view body) {
    auto [request, delivery] = read_completion_request(endpoint, body, hub_.name);
    writer_ = completion_writer(delivery, hub_.name);
    return reply_work(std::move(request), &ApiConnection::on_reply, delivery.stream);
  }

  Work responses_work(std::string_view body) {
    auto [request, delivery] = read_responses_request(body, hub_.name);
    writer_ = responses_writer(delivery, hub_.name);
    return reply_work(std::move(request), &ApiConnection::on_reply, delivery.stream);
  }

  Work reply_work(ChatRequest request, void (ApiConnection::*send)(const tachy::Reply&), bool stream = false) {
    const auto job = std::make_shared<ChatJob>();
    job->request = std::move(request);
    job->on_piece = [this, stream](const ReplyPiece& piece) {
      if (stream) post(&ApiConnection::on_text, std::string(piece.content), std::string(piece.reasoning));
    };
    return [this, job, send](const Turn& turn) -> ApiJob::Send {
      auto reply = hub_.chat_work.take_turn(hub_.language->chat(hub_.runner), *job, turn);
      return reply ? sender(send, *std::move(reply)) : nullptr;
    };
  }

  Work image_work(std::string_view body) {
    ImageOrder order = read_order(body, hub_.name, hub_.images->usual_size);
    hub_.images->check(order.first);
    return [this, order = std::move(order)](const Turn& /*turn*/) {
      std::vector<GeneratedImage> images;
      for (ImageRequest request = order.first; std::ssize(images) < order.count; ++request.seed) {
        images.push_back(hub_.images->draw(request, hub_.runner));
      }
      return sender(&ApiConnection::on_images, order, std::move(images));
    };
  }

  // These two encode their replies here, so that the model can go on.
  void on_result(const Result& result, const std::vector<std::string>& warnings) {
    const Encoding json = hub_.family.task.has_large_results ? Encoding::json_base64 : Encoding::json_lists;
    respond({200, reply_body(is_json() ? json : Encoding::msgpack, message_.value(), result.fields, warnings, {}),
             is_json() ? kJson : kMsgpack});
  }

  void on_images(const ImageOrder& order, const std::vector<GeneratedImage>& images) {
    respond({200, images_body(order, images), kJson});
  }

  void on_run_reply(const tachy::Reply& reply) { on_result(chat::result_of(reply), {}); }

  // The status waits until the model has accepted the request, so that a prompt that is too long still gets its own.
  void on_text(const std::string& content, const std::string& reasoning) {
    if (stage_ == Stage::queued) {
      stage_ = Stage::streaming;
      const std::string framing = has_chunks() ? "Transfer-Encoding: chunked\r\n" : "";
      add_header(200, "text/event-stream", "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n" + framing);
      add_events(writer_->opening());
    }
    content_ += content;
    reasoning_ += reasoning;
    flush();
  }

  void on_reply(const tachy::Reply& reply) {
    if (stage_ != Stage::streaming) return respond({200, writer_->whole(reply), kJson});
    add_text();
    end_stream(writer_->closing(reply));
  }

  void on_error(const ApiError& error) {
    if (stage_ != Stage::streaming) return respond_with(error);
    add_text();
    end_stream(writer_->failure(error));
  }
  void on_refusal(const ApiError& error) override { hub_.queue.count(error.outcome()); }

  void end_stream(const std::string& last_events) {
    add_events(last_events);
    if (has_chunks()) output_ += "0\r\n\r\n";
    end();
  }

  void add_events(const std::string& events) {
    if (!events.empty()) output_ += has_chunks() ? fmt::format("{:x}\r\n{}\r\n", events.size(), events) : events;
  }

  void add_text() { add_events(writer_->piece({std::exchange(content_, {}), std::exchange(reasoning_, {})})); }

  void flush() override {
    if (stage_ == Stage::streaming && sending_.empty()) add_text();
    Connection::flush();
  }

  void drop() override {
    hub_.queue.abandon(number_);
    Connection::drop();
  }

  Hub& hub_;
  // Of /v1/run.
  std::string packed_;
  std::optional<wire::Message> message_;
  // Of a completion or a response.
  std::unique_ptr<ReplyWriter> writer_;
  std::string content_;
  std::string reasoning_;
};

// Loads the usual graph, so that a missing GPU or too little memory ends the server before it is ready. Returns what
// there is to say of the model, after its name.
std::string load(Hub& hub) {
  hub.description = hub.family.description(hub.model.prepare(hub.runner));
  if (hub.language) return fmt::format("with a context of {} tokens", hub.language->chat(hub.runner).context());
  if (hub.images) {
    const ImageSize size = hub.images->usual_size;
    hub.runner.reporter.log_all("warning", hub.images->draw({.size = size, .steps = 1}, hub.runner).warnings);
    return fmt::format("for images of {}x{}", size.width, size.height);
  }
  hub.runner.load(hub.model.blueprint());
  return std::string(hub.family.task.noun);
}

}  // namespace

void run_openai_server(ServerOptions options, const std::string& name, const Family& family, Model& model,
                       Runner& runner) {
  const Log log = runner.reporter.log;
  Hub hub{name, family, model, runner, JobQueue(log)};
  options.on_signal = [&hub] {
    // Loading cannot be interrupted, and leaves nothing to save.
    if (!hub.loaded) std::_Exit(0);
    hub.queue.stop();
  };
  // It listens before the weights load, so that an early client waits instead of being refused.
  Listener listener(std::move(options), "Bearer", log, [&hub](Listener& owner, int64_t number, tcp::socket socket) {
    return std::make_shared<ApiConnection>(owner, number, std::move(socket), hub);
  });
  log("listening", fmt::format("http://{}/v1", listener.address()));
  try {
    const std::string remark = load(hub);
    runner.reporter.progress = [&hub](std::string_view /*task*/, int64_t /*done*/, int64_t /*total*/) {
      if (hub.runner.has_graph() && !hub.queue.is_wanted()) throw Unwanted();
    };
    runner.reporter.log = [&hub](std::string_view kind, std::string_view text) {
      if (kind == "warning") hub.warnings.emplace_back(text);
    };
    hub.loaded = true;
    log("ready", fmt::format("{}, {}", hub.name, remark));
    hub.queue.run();
  } catch (...) {
    hub.queue.stop();  // Its jobs own connections, which must not outlive the listener.
    throw;
  }
}

}  // namespace tachy::serve
