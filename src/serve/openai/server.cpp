// Beast is slow to compile, so few files include it.
#include "serve/openai/server.h"

#include <boost/asio/write.hpp>
#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <charconv>
#include <cstdlib>
#include <ctime>

#include "serve/openai/chat_reply.h"
#include "serve/openai/chat_work.h"
#include "serve/openai/image_work.h"
#include "serve/openai/parameters.h"
#include "serve/transport/listener.h"
#include "tasks/chat/language_model.h"

namespace tachy::serve {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;
using beast::error_code;
using namespace std::chrono_literals;

constexpr uint32_t kMaxHeaderBytes = 16 << 10;
constexpr uint64_t kMaxBodyBytes = 8 << 20;
constexpr size_t kReadBytes = 16 << 10;
// For a request's body, and for what is left of a reply once the model has finished it.
constexpr auto kTransferTime = 60s;
// Closing a socket that has unread bytes resets it, and the client would lose the reply that says what was wrong.
constexpr auto kLingerTime = 5s;
constexpr auto kJson = "application/json";

// What the connections share.
struct Hub {
  [[nodiscard]] std::string trouble() const { return loaded ? queue.trouble() : "the model is loading"; }

  [[nodiscard]] std::string metrics() const {
    return gauge("tachy_healthy", trouble().empty(), "1 while /healthz answers 200.") + queue.metrics() +
           (images != nullptr ? "" : chat_work.metrics());
  }

  const std::string name;
  Runner& runner;
  JobQueue queue;
  const int64_t created = std::time(nullptr);
  std::atomic<bool> loaded = false;
  // Of a language model.
  Chat* chat = nullptr;
  ChatWork chat_work;
  // Of a text-to-image model.
  ImageModel* const images = nullptr;
};

// Clients escape the slash in a model's name.
std::string unescaped(std::string path) {
  for (size_t at = path.find('%'); at != std::string::npos && at + 2 < path.size(); at = path.find('%', at + 1)) {
    uint8_t byte = 0;
    const char* digits = &path[at + 1];
    if (std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2)
      path.replace(at, 3, 1, static_cast<char>(byte));
  }
  return path;
}

// One request and its reply. The model never waits for it: text that the client is not ready for gathers here, and
// leaves as one event.
class Connection : public Listener::Connection, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Listener& listener, int64_t number, tcp::socket socket, Hub& hub)
      : Listener::Connection(listener, number),
        hub_(hub),
        socket_(std::move(socket)),
        deadline_(socket_.get_executor()) {
    input_.reserve(kReadBytes);
    parser_.header_limit(kMaxHeaderBytes);
    parser_.body_limit(kMaxBodyBytes);
  }

  void start() override { post(&Connection::read_header); }
  void wake() override { post(&Connection::leave_if_idle); }

 private:
  enum class Stage : uint8_t { reading, queued, streaming, ending, sent };
  using Work = decltype(ApiJob::work);
  using ReadWork = Work (Connection::*)(std::string_view body);

  template <class Method, class... Arguments>
  auto then(Method method, Arguments... arguments) {
    return beast::bind_front_handler(method, shared_from_this(), std::move(arguments)...);
  }
  template <class Method, class... Arguments>
  void post(Method method, Arguments... arguments) {
    asio::post(strand_, then(method, std::move(arguments)...));
  }
  template <class Method, class... Arguments>
  ApiJob::Send sender(Method method, Arguments... arguments) {
    return
        [this, handler = then(method, std::move(arguments)...)]() mutable { asio::post(strand_, std::move(handler)); };
  }

  [[nodiscard]] const http::request<http::string_body>& request() const { return parser_.get(); }

  void read_header() {
    allow(kHeaderTime);
    http::async_read_header(socket_, input_, parser_, then(&Connection::on_header));
  }

  void on_header(error_code failure, size_t /*bytes*/) try {
    if (!has_arrived(failure)) return;
    const Caller caller = caller_of(request());
    const Access& access = listener_.access();
    if (const std::string refusal = access.refusal(caller); !refusal.empty()) throw ApiError(403, refusal);
    if (access.is_allowed_page(caller)) {
      fields_ = fmt::format("Access-Control-Allow-Origin: {}\r\nVary: Origin\r\n", caller.origin);
      if (request().method() == http::verb::options) return answer_preflight();
    }
    const std::string target(request().target());
    route(unescaped(target.substr(0, target.find('?'))), access.admits(caller));
  } catch (const ApiError& error) {
    refuse(error);
  }

  // A browser asks this, without the key, before it sends a page's request.
  void answer_preflight() {
    fields_ += fmt::format("Access-Control-Allow-Methods: GET, POST\r\nAccess-Control-Allow-Headers: {}\r\n",
                           std::string(request()[http::field::access_control_request_headers]));
    respond({});
  }

  // False if the client has gone, and an ApiError if what it sent is at fault.
  static bool has_arrived(error_code failure) {
    if (failure == http::error::header_limit) {
      throw ApiError(431, fmt::format("the request's header has more than {} bytes", kMaxHeaderBytes));
    }
    if (failure == http::error::body_limit) {
      throw ApiError(413, fmt::format("the request's body has more than {} bytes", kMaxBodyBytes));
    }
    const error_code end = http::error::end_of_stream;
    if (failure.category() == end.category() && failure != end) {
      throw ApiError(400, fmt::format("the request is not valid HTTP: {}", failure.message()));
    }
    return !failure;
  }

  void route(const std::string& path, bool is_admitted) {
    constexpr std::string_view kModel = "/v1/models/";
    if (path == "/healthz") return show(health_page(hub_.trouble()));
    if (path == "/metrics") return show(metrics_page(hub_.metrics()));
    if (!is_admitted) {
      throw ApiError(401, "expected the header 'Authorization: Bearer KEY' with the server's key", "",
                     "invalid_api_key");
    }
    const bool draws = hub_.images != nullptr;
    if (draws && path == "/v1/images/generations") return read_body(&Connection::image_work);
    if (!draws && path == "/v1/chat/completions") return read_body(&Connection::chat_work);
    if (!draws && path == "/v1/completions") return read_body(&Connection::text_work);
    if (path == "/v1/models") return show({200, model_list_body(hub_.name, hub_.created), kJson});
    if (path.starts_with(kModel)) {
      require_served(path.substr(kModel.size()), hub_.name);
      return show({200, model_body(hub_.name, hub_.created), kJson});
    }
    throw ApiError(404,
                   fmt::format("there is nothing at {:.200}; expected {}, /v1/models, /healthz or /metrics", path,
                               draws ? "/v1/images/generations" : "/v1/chat/completions, /v1/completions"),
                   "", "unknown_url");
  }

  void require_method(bool is_right, const char* expected) {
    if (is_right) return;
    fields_ += fmt::format("Allow: {}\r\n", expected);
    throw ApiError(405,
                   fmt::format("the method is {:.20}; expected {}", std::string(request().method_string()), expected));
  }

  void show(const Page& page) {
    require_method(request().method() == http::verb::get || request().method() == http::verb::head, "GET, HEAD");
    respond(page);
  }

  void read_body(ReadWork read) {
    require_method(request().method() == http::verb::post, "POST");
    if (beast::iequals(request()[http::field::expect], "100-continue")) {
      output_ += "HTTP/1.1 100 Continue\r\n\r\n";
      flush();
    }
    allow(kTransferTime);
    http::async_read(socket_, input_, parser_, then(&Connection::on_body, read));
  }

  void on_body(ReadWork read, error_code failure, size_t /*bytes*/) try {
    if (!has_arrived(failure)) return;
    hub_.queue.submit(
        {.number = number_,
         .work = (this->*read)(std::exchange(parser_.get().body(), {})),
         .on_error = [self = shared_from_this()](const ApiError& error) { self->post(&Connection::on_error, error); }});
    stage_ = Stage::queued;
    deadline_.cancel();
    watch();
  } catch (const ApiError& error) {
    refuse(error);
  }

  Work chat_work(std::string_view body) { return completion_work(read_request(Endpoint::chat, body, hub_.name)); }
  Work text_work(std::string_view body) { return completion_work(read_request(Endpoint::text, body, hub_.name)); }

  Work completion_work(ApiRequest asked) {
    writer_.emplace(asked.delivery, hub_.name);
    return [self = shared_from_this(), &hub = hub_, asked = std::move(asked)](const Turn& turn) -> ApiJob::Send {
      auto reply = hub.chat_work.answer(*hub.chat, asked.chat, turn, [&](const ReplyPiece& piece) {
        if (asked.delivery.stream)
          self->post(&Connection::on_text, std::string(piece.content), std::string(piece.reasoning));
      });
      return reply ? self->sender(&Connection::on_reply, *std::move(reply)) : nullptr;
    };
  }

  Work image_work(std::string_view body) {
    ImageOrder order = read_order(body, hub_.name, hub_.images->usual_size);
    check_order(*hub_.images, order);
    return [self = shared_from_this(), order = std::move(order)](const Turn& turn) -> ApiJob::Send {
      auto images = draw_order(*self->hub_.images, self->hub_.runner, order, turn);
      return images ? self->sender(&Connection::on_images, order, *std::move(images)) : nullptr;
    };
  }

  // They are encoded here, so that the model can go on.
  void on_images(const ImageOrder& order, const std::vector<GeneratedImage>& images) {
    respond({200, images_body(order, images), kJson});
  }

  // The status waits until the model has accepted the request, so that a prompt that is too long still gets its own.
  void on_text(const std::string& content, const std::string& reasoning) {
    if (stage_ == Stage::queued) {
      stage_ = Stage::streaming;
      fields_ += "Cache-Control: no-cache\r\nX-Accel-Buffering: no\r\n";
      add_header(200, "text/event-stream", has_chunks() ? "Transfer-Encoding: chunked\r\n" : "");
      add_events(writer_->opening());
    }
    content_ += content;
    reasoning_ += reasoning;
    flush();
  }

  void on_reply(const tachy::Reply& reply) {
    stage_ == Stage::streaming ? end_stream(writer_->closing(reply)) : respond({200, writer_->whole(reply), kJson});
  }

  void on_error(const ApiError& error) {
    stage_ == Stage::streaming ? end_stream(error_event(error)) : respond(error_page(error));
  }

  void end_stream(const std::string& last_events) {
    add_text();
    add_events(last_events);
    if (has_chunks()) output_ += "0\r\n\r\n";
    end();
  }

  static Page error_page(const ApiError& error) { return {error.status, error_body(error), kJson}; }

  void refuse(const ApiError& error) {
    hub_.queue.count(error.outcome());
    if (error.status == 401) fields_ += "WWW-Authenticate: Bearer\r\n";
    respond(error_page(error));
  }

  void respond(const Page& page) {
    add_header(page.status, page.type, fmt::format("Content-Length: {}\r\n", page.body.size()));
    if (request().method() != http::verb::head) output_ += page.body;
    end();
  }

  void add_header(int status, std::string_view type, std::string_view framing) {
    output_ += fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nConnection: close\r\n{}{}\r\n", status,
                           std::string(http::obsolete_reason(http::int_to_status(status))), type, fields_, framing);
  }

  // They let a client tell a whole stream from a broken one. Some proxies still speak HTTP/1.0, which has none.
  [[nodiscard]] bool has_chunks() const { return request().version() >= 11; }

  void add_events(const std::string& events) {
    if (!events.empty()) output_ += has_chunks() ? fmt::format("{:x}\r\n{}\r\n", events.size(), events) : events;
  }

  void add_text() { add_events(writer_->piece({std::exchange(content_, {}), std::exchange(reasoning_, {})})); }

  void end() {
    const bool is_watched = std::exchange(stage_, Stage::ending) != Stage::reading;
    allow(kTransferTime);
    flush();
    if (!is_watched) watch();
  }

  void flush() {
    if (!sending_.empty()) return;
    if (stage_ == Stage::streaming) add_text();
    if (!output_.empty()) {
      sending_.swap(output_);
      asio::async_write(socket_, asio::buffer(sending_), then(&Connection::on_sent));
    } else if (stage_ == Stage::ending) {
      stage_ = Stage::sent;
      shutdown(socket_.native_handle(), SHUT_WR);
      allow(kLingerTime);
      leave_if_idle();
    }
  }

  void on_sent(error_code failure, size_t /*bytes*/) {
    sending_.clear();
    failure ? drop() : flush();
  }

  // Only a read notices that the client has left. Whatever it still sends is thrown away.
  void watch() { socket_.async_read_some(asio::buffer(ignored_), then(&Connection::on_watched)); }
  void on_watched(error_code failure, size_t /*bytes*/) { failure ? drop() : watch(); }

  void allow(Clock::duration time) {
    deadline_.expires_after(time);
    deadline_.async_wait([weak = weak_from_this()](error_code cancelled) {
      if (const auto self = weak.lock(); self && !cancelled) self->drop();
    });
  }

  void leave_if_idle() {
    if (listener_.is_closing() && (stage_ == Stage::reading || stage_ == Stage::sent)) drop();
  }

  void drop() {
    hub_.queue.abandon(number_);
    beast::close_socket(socket_);
  }

  Hub& hub_;
  tcp::socket socket_;
  const tcp::socket::executor_type strand_ = socket_.get_executor();
  asio::steady_timer deadline_;
  Stage stage_ = Stage::reading;

  beast::flat_buffer input_{kMaxBodyBytes};
  http::request_parser<http::string_body> parser_;
  std::array<char, kReadBytes> ignored_{};

  std::optional<ReplyWriter> writer_;
  std::string fields_;  // Of the header, beyond the usual ones.
  // A reply moves down these.
  std::string content_;
  std::string reasoning_;
  std::string output_;
  std::string sending_;
};

// Returns what there is to say of the model, after its name.
std::string load(Hub& hub, Model& model) {
  if (auto* language = dynamic_cast<LanguageModel*>(&model)) {
    hub.chat = &language->chat(hub.runner);
    return fmt::format("with a context of {} tokens", hub.chat->context());
  }
  const ImageSize size = hub.images->usual_size;
  hub.runner.reporter.log_all("warning", hub.images->draw({.size = size, .steps = 1}, hub.runner).warnings);
  return fmt::format("for images of {}x{}", size.width, size.height);
}

}  // namespace

void run_openai_server(ServerOptions options, const std::string& name, Model& model, Runner& runner) {
  const Log log = runner.reporter.log;
  Hub hub{.name = name, .runner = runner, .queue = JobQueue(log), .images = dynamic_cast<ImageModel*>(&model)};
  options.on_signal = [&hub] {
    // Loading cannot be interrupted, and leaves nothing to save.
    if (!hub.loaded) std::_Exit(0);
    hub.queue.stop();
  };
  // It listens before the weights load, so that an early client waits instead of being refused.
  Listener listener(std::move(options), "Bearer", log, [&hub](Listener& owner, int64_t number, tcp::socket socket) {
    return std::make_shared<Connection>(owner, number, std::move(socket), hub);
  });
  log("listening", fmt::format("http://{}/v1", listener.address()));
  try {
    const std::string description = load(hub, model);
    hub.loaded = true;
    log("ready", fmt::format("{}, {}", hub.name, description));
    hub.queue.run();
  } catch (...) {
    hub.queue.stop();  // Its jobs own connections, which must not outlive the listener.
    throw;
  }
}

}  // namespace tachy::serve
