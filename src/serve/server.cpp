// Beast is slow to compile, so this is the only file that includes it.
#include "serve/server.h"

#include <netinet/tcp.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <boost/beast/websocket.hpp>
#include <condition_variable>
#include <deque>
#include <map>
#include <thread>

#include "core/error.h"
#include "serve/printable.h"

namespace tachy::serve {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
namespace websocket = beast::websocket;
using asio::ip::tcp;
using beast::error_code;
using namespace std::chrono_literals;

// They decode images and write records, so a few keep one slow request from holding up the others.
constexpr int kThreads = 4;
// Each has at most one request in the service's queue, so this bounds the queue too.
constexpr int64_t kMaxWebsockets = 64;
constexpr size_t kMaxSockets = 256;
// Reading goes on while a request runs, since only reading answers pings. It pauses when so many messages wait.
constexpr size_t kMaxUnanswered = 8;
// A message over the service's limit is dropped as it arrives, and refused. One over this limit ends the connection.
constexpr size_t kMaxDroppedBytes = size_t{1} << 30;
constexpr size_t kReadBytes = size_t{1} << 20;
constexpr size_t kMaxSpareBytes = size_t{8} << 20;
constexpr auto kHandshakeTime = 10s;
constexpr auto kClosingTime = 2s;

// Takes the same time wherever the two differ.
bool same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) difference |= static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

// A client's kernel answers these probes even while its program is stopped, which a websocket's ping cannot count on.
// So a client may idle for ever, and one that has lost power or its cable is dropped after a minute.
void tune(tcp::socket& socket) {
  const auto set = [&](int level, int name, int value) {
    setsockopt(socket.native_handle(), level, name, &value, sizeof value);
  };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, 60'000);
}

class Connection;

// What the connections share.
struct Hub {
  Service& service;
  const std::optional<std::string> api_key;
  asio::io_context& context;
  std::atomic<bool> closing = false;
  std::atomic<int64_t> websockets = 0;

  std::mutex mutex;
  std::condition_variable left;
  std::map<int64_t, std::weak_ptr<Connection>> connections;

  // A handler that runs out of memory takes only its own connection with it.
  void run_handlers(size_t (asio::io_context::*run)()) {
    try {
      (context.*run)();
    } catch (const std::exception& error) {
      service.log_once("error", fmt::format("a connection failed: {}", error.what()));
    }
  }

  // If the device's thread has nothing else to do, it can send a reply sooner than another thread can wake.
  void lend_thread() {
    if (service.is_idle() && !context.get_executor().running_in_this_thread())
      run_handlers(&asio::io_context::poll_one);
  }
};

// One HTTP request, or one websocket. Its handlers own it, and run on its socket's strand.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Hub& hub, int64_t number, tcp::socket socket)
      : hub_(hub), number_(number), stream_(std::move(socket)), deadline_(stream_.get_executor()) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() {
    if (counted_) --hub_.websockets;
    const std::scoped_lock lock(hub_.mutex);
    hub_.connections.erase(number_);
    hub_.left.notify_all();
  }

  void start() { post(&Connection::read_header); }
  // After the service has opened, or the server has begun to close.
  void wake() { post(&Connection::advance); }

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
    deadline_.expires_after(kHandshakeTime);
    deadline_.async_wait([weak = weak_from_this()](error_code cancelled) {
      if (const auto self = weak.lock(); self && !cancelled) self->drop();
    });
    http::async_read(stream_.next_layer(), incoming_.buffer, request_, then(&Connection::route));
  }

  void route(error_code failure, size_t /*bytes*/) {
    using enum http::status;
    if (stage_ == Stage::closed) return;
    stage_ = Stage::responding;
    if (failure) return respond(bad_request, "expected a GET request with a short header and no body");
    if (websocket::is_upgrade(request_)) return upgrade();
    if (request_.method() != http::verb::get && request_.method() != http::verb::head) {
      return respond(method_not_allowed, "expected GET");
    }
    const auto path = request_.target().substr(0, request_.target().find('?'));
    if (path == "/metrics") return respond(ok, hub_.service.metrics(hub_.websockets), "text/plain; version=0.0.4");
    if (path != "/healthz") return respond(not_found, "expected a websocket, /healthz or /metrics");
    const std::string trouble = hub_.service.trouble();
    trouble.empty() ? respond(ok, "OK") : respond(service_unavailable, printable(trouble));
  }

  void respond(http::status status, std::string body, const char* type = "text/plain; charset=utf-8") {
    if (!body.ends_with('\n')) body += '\n';
    response_.result(status);
    response_.set(http::field::content_type, type);
    if (status == http::status::unauthorized) response_.set(http::field::www_authenticate, "Api-Key");
    if (status == http::status::method_not_allowed) response_.set(http::field::allow, "GET, HEAD");
    response_.keep_alive(false);
    response_.content_length(body.size());
    if (request_.method() != http::verb::head) response_.body() = std::move(body);
    http::async_write(stream_.next_layer(), response_, [self = shared_from_this()](error_code, size_t) {});
  }

  void upgrade() {
    const auto given = request_[http::field::authorization];
    if (hub_.api_key && !same_secret({given.data(), given.size()}, "Api-Key " + *hub_.api_key)) {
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
    if (stage_ == Stage::header && hub_.closing) drop();
    if (stage_ != Stage::ungreeted && stage_ != Stage::open) return;
    if (!busy_) {
      if (hub_.closing) return close();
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
      self->hub_.lend_thread();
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
  const int64_t number_;
  websocket::stream<tcp::socket, /*deflateSupported=*/false> stream_;
  Stage stage_ = Stage::header;
  bool counted_ = false;

  asio::steady_timer deadline_;
  http::request<http::empty_body> request_;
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

class Server::Listener {
 public:
  Listener(Service& service, ServerOptions options) : hub_{service, std::move(options.api_key), context_} {
    listen(options.host, options.port);
    if (!hub_.api_key && !endpoint_.address().is_loopback()) {
      service.log_once("warning", "anyone who can reach this port can use the policy; --api-key prevents that");
    }
    if (options.on_signal) watch_signals(std::move(options.on_signal));
    accept();
    for (int i = 0; i < kThreads; ++i) threads_.emplace_back([this] { work(); });
  }

  void close() {
    hub_.closing = true;
    asio::post(strand_, [this] { acceptor_.close(); });
    wake_all();
    std::unique_lock lock(hub_.mutex);
    hub_.left.wait_for(lock, kClosingTime, [&] { return hub_.connections.empty(); });
    context_.stop();
  }

  void wake_all() {
    // Locked pointers are let go outside the mutex, which a connection's destructor takes.
    std::unique_lock lock(hub_.mutex);
    const auto connections = hub_.connections;
    lock.unlock();
    for (const auto& [number, weak] : connections) {
      if (const auto connection = weak.lock()) connection->wake();
    }
  }

  [[nodiscard]] const tcp::endpoint& endpoint() const { return endpoint_; }

 private:
  void listen(const std::string& host, uint16_t port) {
    try {
      const tcp::endpoint wanted = tcp::resolver(context_).resolve(host, std::to_string(port)).begin()->endpoint();
      acceptor_ = tcp::acceptor(strand_, wanted);
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      throw Error("cannot listen on {} port {}: {}; choose another --host or --port", host, port,
                  error.code().message());
    }
  }

  void watch_signals(std::function<void()> on_signal) {
    signals_.add(SIGTERM);
    signals_.add(SIGINT);
    signals_.async_wait([this, on_signal = std::move(on_signal)](error_code /*failure*/, int /*signal*/) {
      signals_.clear();
      on_signal();
    });
  }

  void accept() {
    const tcp::socket::executor_type strand = asio::make_strand(context_);
    acceptor_.async_accept(strand, [this](error_code failure, tcp::socket socket) {
      if (hub_.closing) return;
      if (failure) {
        // Out of descriptors, most likely: trying again at once would spin.
        pause_.expires_after(100ms);
        pause_.async_wait([this](error_code /*failure*/) { accept(); });
        return;
      }
      accept();
      admit(std::move(socket));
    });
  }

  void admit(tcp::socket socket) {
    tune(socket);
    const auto connection = std::make_shared<Connection>(hub_, ++accepted_, std::move(socket));
    const std::scoped_lock lock(hub_.mutex);
    if (hub_.connections.size() >= kMaxSockets) return;
    hub_.connections.emplace(accepted_, connection);
    connection->start();
  }

  void work() {
    while (!context_.stopped()) hub_.run_handlers(&asio::io_context::run);
  }

  Hub hub_;  // Before the context, whose pending handlers own connections.
  asio::io_context context_{kThreads};
  asio::strand<asio::io_context::executor_type> strand_ = asio::make_strand(context_);
  asio::executor_work_guard<asio::io_context::executor_type> keep_running_{context_.get_executor()};
  tcp::acceptor acceptor_{strand_};
  asio::steady_timer pause_{strand_};
  asio::signal_set signals_{strand_};
  tcp::endpoint endpoint_;
  int64_t accepted_ = 0;
  std::vector<std::jthread> threads_;
};

Server::Server(Service& service, ServerOptions options)
    : listener_(std::make_unique<Listener>(service, std::move(options))) {}

// NOLINTNEXTLINE(bugprone-exception-escape): it throws only without memory, when the process is ending anyway.
Server::~Server() { listener_->close(); }

void Server::greet() { listener_->wake_all(); }

std::string Server::url() const {
  const tcp::endpoint& endpoint = listener_->endpoint();
  const std::string host = endpoint.address().to_string();
  return fmt::format("ws://{}:{}", endpoint.address().is_v6() ? "[" + host + "]" : host, endpoint.port());
}

}  // namespace tachy::serve
