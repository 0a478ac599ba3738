// Beast is slow to compile, so few files include it.
#include "serve/openpi/server.h"

#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <boost/beast/websocket.hpp>
#include <deque>

#include "core/error.h"
#include "io/text/printable.h"
#include "serve/transport/listener.h"

namespace tachy::serve {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;
namespace websocket = beast::websocket;
using beast::error_code;

// Each has at most one request in the service's queue, so this bounds the queue too.
constexpr int64_t kMaxWebsockets = 64;
// Reading goes on while a request runs, since only reading answers pings. It pauses when so many messages wait.
constexpr size_t kMaxUnanswered = 8;
// A message over the service's limit is dropped as it arrives, and refused. One over this limit ends the connection.
constexpr size_t kMaxDroppedBytes = size_t{1} << 30;
constexpr size_t kReadBytes = size_t{1} << 20;
constexpr size_t kMaxSpareBytes = size_t{8} << 20;

// What the connections share.
struct Hub {
  Service& service;
  std::atomic<int64_t> websockets = 0;
};

// One HTTP request, or one websocket.
class Connection : public Listener::Connection, public std::enable_shared_from_this<Connection> {
 public:
  Connection(Listener& listener, int64_t number, tcp::socket socket, Hub& hub)
      : Listener::Connection(listener, number),
        hub_(hub),
        stream_(std::move(socket)),
        deadline_(stream_.get_executor()) {}
  ~Connection() override {
    if (counted_) --hub_.websockets;
  }

  void start() override { post(&Connection::read_header); }
  // After the service has opened, or the server has begun to close.
  void wake() override { post(&Connection::advance); }

 private:
  enum class Stage : uint8_t { header, responding, ungreeted, open, closed };

  struct Incoming {
    beast::flat_buffer buffer;
    size_t size = 0;  // With what was dropped.
    bool text = false;
    Clock::time_point received;
  };

  template <class Method>
  auto then(Method method) {
    return beast::bind_front_handler(method, shared_from_this());
  }
  void post(void (Connection::*method)()) { asio::post(stream_.get_executor(), then(method)); }

  void read_header() {
    deadline_.expires_after(kHeaderTime);
    deadline_.async_wait([weak = weak_from_this()](error_code cancelled) {
      if (const auto self = weak.lock(); self && !cancelled) self->drop();
    });
    http::async_read(stream_.next_layer(), incoming_.buffer, parser_, then(&Connection::route));
  }

  void route(error_code failure, size_t /*bytes*/) {
    using enum http::status;
    if (stage_ == Stage::closed) return;
    stage_ = Stage::responding;
    const Caller caller = caller_of(request_);
    if (const std::string refusal = listener_.access().refusal(caller); !refusal.empty()) {
      // A websocket's client sees only the status.
      hub_.service.log_once("refused", refusal);
      return respond(forbidden, io::printable(refusal));
    }
    if (failure) return respond(bad_request, "expected a GET request with a short header and no body");
    if (listener_.access().is_allowed_page(caller))
      response_.set(http::field::access_control_allow_origin, caller.origin);
    if (websocket::is_upgrade(request_)) return upgrade(caller);
    if (request_.method() != http::verb::get && request_.method() != http::verb::head) {
      return respond(method_not_allowed, "expected GET");
    }
    const auto path = request_.target().substr(0, request_.target().find('?'));
    if (path == "/metrics") return respond(metrics_page(hub_.service.metrics(hub_.websockets)));
    if (path != "/healthz") return respond(not_found, "expected a websocket, /healthz or /metrics");
    respond(health_page(hub_.service.trouble()));
  }

  void respond(http::status status, const std::string& line) { respond({static_cast<int>(status), line + '\n'}); }

  void respond(Page page) {
    using enum http::status;
    response_.result(page.status);
    response_.set(http::field::content_type, page.type);
    if (response_.result() == unauthorized) response_.set(http::field::www_authenticate, "Api-Key");
    if (response_.result() == method_not_allowed) response_.set(http::field::allow, "GET, HEAD");
    response_.keep_alive(false);
    response_.content_length(page.body.size());
    if (request_.method() != http::verb::head) response_.body() = std::move(page.body);
    http::async_write(stream_.next_layer(), response_, [self = shared_from_this()](error_code, size_t) {});
  }

  void upgrade(const Caller& caller) {
    if (!listener_.access().admits(caller)) {
      return respond(http::status::unauthorized,
                     "expected the header 'Authorization: Api-Key KEY' with the server's key");
    }
    counted_ = true;
    if (++hub_.websockets > kMaxWebsockets) {
      const std::string full = fmt::format("a client was turned away: the limit is {} websockets", kMaxWebsockets);
      hub_.service.log_once("warning", full);
      return respond(http::status::service_unavailable, full);
    }
    stream_.read_message_max(kMaxDroppedBytes);
    stream_.auto_fragment(false);
    stream_.async_accept(request_, then(&Connection::on_upgraded));
  }

  void on_upgraded(error_code failure) {
    if (failure || stage_ == Stage::closed) return;
    deadline_.cancel();
    incoming_ = {};
    stage_ = Stage::ungreeted;
    advance();
  }

  // Starts whatever can be started. One read and one exchange are under way at most, so replies keep their order.
  void advance() {
    if (stage_ == Stage::header && listener_.is_closing()) drop();
    if (stage_ != Stage::ungreeted && stage_ != Stage::open) return;
    if (!busy_) {
      if (listener_.is_closing()) return close();
      if (stage_ == Stage::ungreeted && hub_.service.is_open()) {
        stage_ = Stage::open;
        send({hub_.service.metadata()});
      } else if (stage_ == Stage::open && !unanswered_.empty()) {
        begin_exchange();
      }
    }
    if (!reading_ && has_room()) read();
  }

  [[nodiscard]] bool has_room() const {
    size_t bytes = 0;
    for (const Incoming& message : unanswered_) bytes += message.buffer.size();
    return unanswered_.size() < kMaxUnanswered && bytes <= kMaxMessageBytes;
  }

  void read() {
    reading_ = true;
    // Fresh memory costs a page fault every 4 kB, so the last message's is used again.
    if (incoming_.buffer.capacity() == 0) incoming_.buffer = std::move(spare_);
    stream_.async_read_some(incoming_.buffer, kReadBytes, then(&Connection::on_read));
  }

  void on_read(error_code failure, size_t bytes) {
    reading_ = false;
    if (failure) return drop();
    if (incoming_.size == 0) hub_.service.expect();
    incoming_.size += bytes;
    if (incoming_.size > kMaxMessageBytes) incoming_.buffer = beast::flat_buffer();
    if (stream_.is_message_done()) {
      incoming_.text = stream_.got_text();
      incoming_.received = Clock::now();
      unanswered_.push_back(std::exchange(incoming_, {}));
    }
    advance();
  }

  void begin_exchange() {
    busy_ = true;
    const Incoming& message = unanswered_.front();
    Exchange& exchange = exchange_.emplace();
    exchange.bytes = {static_cast<const char*>(message.buffer.data().data()), message.buffer.size()};
    exchange.connection = number_;
    exchange.received = message.received;
    exchange.previous_total = previous_total_;
    if (message.size > kMaxMessageBytes) {
      exchange.refusal =
          fmt::format("the message has {} bytes; expected at most {}. Send uint8, smaller or JPEG frames", message.size,
                      kMaxMessageBytes);
    } else if (message.text) {
      exchange.refusal = "the message is text; expected a binary frame of msgpack";
    }
    hub_.service.begin(exchange, [self = shared_from_this()] {
      self->post(&Connection::finish_exchange);
      // If the device's thread has nothing else to do, it can send a reply sooner than another thread can wake.
      if (self->hub_.service.is_idle()) self->listener_.lend_thread();
    });
  }

  void finish_exchange() {
    Reply reply = hub_.service.finish(*exchange_);
    if (stage_ == Stage::open) send(std::move(reply));
  }

  void send(Reply reply) {
    busy_ = true;
    reply_ = std::move(reply);
    stream_.text(reply_.is_error);
    stream_.async_write(asio::buffer(reply_.bytes), then(&Connection::on_sent));
  }

  void on_sent(error_code failure, size_t /*bytes*/) {
    busy_ = false;
    if (failure) return drop();
    if (exchange_) {
      if (!reply_.is_error) previous_total_ = Clock::now() - exchange_->received;
      exchange_.reset();
      if (beast::flat_buffer& used = unanswered_.front().buffer; used.capacity() <= kMaxSpareBytes) {
        spare_ = std::move(used);
        spare_.clear();
      }
      unanswered_.pop_front();
    }
    advance();
  }

  void close() {
    stage_ = Stage::closed;
    stream_.async_close(websocket::close_code::going_away, [self = shared_from_this()](error_code) {});
  }

  void drop() {
    stage_ = Stage::closed;
    if (exchange_) exchange_->job.abandoned = true;
    beast::close_socket(stream_.next_layer());
  }

  Hub& hub_;
  websocket::stream<tcp::socket, /*deflateSupported=*/false> stream_;
  Stage stage_ = Stage::header;
  bool counted_ = false;

  asio::steady_timer deadline_;
  http::request_parser<http::empty_body> parser_;
  const http::request<http::empty_body>& request_ = parser_.get();  // Its header is there even if its body is at fault.
  http::response<http::string_body> response_;

  bool reading_ = false;
  Incoming incoming_;
  beast::flat_buffer spare_;
  std::deque<Incoming> unanswered_;

  bool busy_ = false;  // With the greeting, or with the first unanswered message.
  std::optional<Exchange> exchange_;
  Reply reply_;
  std::optional<Clock::duration> previous_total_;
};

}  // namespace

struct Server::Parts {
  Parts(Service& service, ServerOptions options)
      : hub{service},
        listener(
            std::move(options), "Api-Key",
            [&](std::string_view kind, std::string_view text) { service.log_once(kind, std::string(text)); },
            [this](Listener& owner, int64_t number, tcp::socket socket) {
              return std::make_shared<Connection>(owner, number, std::move(socket), hub);
            }) {}

  Hub hub;
  Listener listener;
};

Server::Server(Service& service, ServerOptions options)
    : parts_(std::make_unique<Parts>(service, std::move(options))) {}

Server::~Server() = default;

void Server::greet() { parts_->listener.wake_all(); }

std::string Server::url() const { return "ws://" + parts_->listener.address(); }

}  // namespace tachy::serve
