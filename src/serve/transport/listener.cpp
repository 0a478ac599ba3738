#include "serve/transport/listener.h"

#include <netinet/tcp.h>

#include <boost/asio/write.hpp>
#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <charconv>

#include "core/error.h"
#include "serve/transport/scheduling.h"

namespace tachy::serve {
namespace {

namespace http = boost::beast::http;
using boost::system::error_code;
using namespace std::chrono_literals;

// They decode requests and write records, so a few keep one slow request from holding up the others.
constexpr int kThreads = 4;
constexpr size_t kMaxSockets = 256;
constexpr auto kClosingTime = 2s;

constexpr uint32_t kMaxHeaderBytes = 16 << 10;
constexpr size_t kReadBytes = 16 << 10;
constexpr auto kHeaderTime = 10s;
// For a request's body, and for what is left of a reply once the model has finished it.
constexpr auto kTransferTime = 60s;
// Closing a socket that has unread bytes resets it, and the client would lose the reply that says what was wrong.
constexpr auto kLingerTime = 5s;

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

}  // namespace

Listener::Listener(ServerOptions options, std::string_view scheme, Log log, Connect connect)
    : scheme_(scheme), log_(std::move(log)), connect_(std::move(connect)), context_(kThreads) {
  listen(options);
  if (options.on_signal) watch_signals(std::move(options.on_signal));
  accept();
  for (int i = 0; i < kThreads; ++i) {
    threads_.emplace_back([this] {
      use_time_slice(kNetworkSlice);
      while (!context_.stopped()) run_handlers(&asio::io_context::run);
    });
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): it throws only without memory, when the process is ending anyway.
Listener::~Listener() {
  closing_ = true;
  asio::post(strand_, [this] { acceptor_.close(); });
  wake_all();
  std::unique_lock lock(mutex_);
  left_.wait_for(lock, kClosingTime, [&] { return connections_.empty(); });
  context_.stop();
}

void Listener::wake_all() {
  // Locked pointers are let go outside the mutex, which a connection's destructor takes.
  std::unique_lock lock(mutex_);
  const auto connections = connections_;
  lock.unlock();
  for (const auto& [number, weak] : connections) {
    if (const auto connection = weak.lock()) connection->post(&Connection::advance);
  }
}

void Listener::lend_thread() {
  if (!context_.get_executor().running_in_this_thread()) run_handlers(&asio::io_context::poll_one);
}

std::string Listener::address() const {
  const std::string host = endpoint_.address().to_string();
  return fmt::format("{}:{}", endpoint_.address().is_v6() ? "[" + host + "]" : host, endpoint_.port());
}

void Listener::listen(const ServerOptions& options) {
  try {
    const tcp::endpoint wanted =
        tcp::resolver(context_).resolve(options.host, std::to_string(options.port)).begin()->endpoint();
    access_.emplace(options, scheme_, wanted.address().is_loopback());
    acceptor_ = tcp::acceptor(strand_, wanted);
    endpoint_ = acceptor_.local_endpoint();
  } catch (const boost::system::system_error& error) {
    throw Error("cannot listen on {} port {}: {}; choose another --host or --port", options.host, options.port,
                error.code().message());
  }
}

void Listener::watch_signals(std::function<void()> on_signal) {
  signals_.add(SIGTERM);
  signals_.add(SIGINT);
  signals_.async_wait([this, on_signal = std::move(on_signal)](error_code /*failure*/, int /*signal*/) {
    signals_.clear();
    on_signal();
  });
}

void Listener::accept() {
  const tcp::socket::executor_type strand = asio::make_strand(context_);
  acceptor_.async_accept(strand, [this](error_code failure, tcp::socket socket) {
    if (closing_) return;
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

void Listener::admit(tcp::socket socket) {
  tune(socket);
  const std::shared_ptr<Connection> connection = connect_(*this, ++accepted_, std::move(socket));
  const std::scoped_lock lock(mutex_);
  if (connections_.size() >= kMaxSockets) return;
  connections_.emplace(accepted_, connection);
  connection->post(&Connection::read_header);
}

// A handler that runs out of memory takes only its own connection with it.
void Listener::run_handlers(size_t (asio::io_context::*run)()) {
  try {
    (context_.*run)();
  } catch (const std::exception& error) {
    log_("error", fmt::format("a connection failed: {}", error.what()));
  }
}

struct Listener::Connection::Input {
  const size_t max_body_bytes;
  boost::beast::flat_buffer buffer{max_body_bytes};
  http::request_parser<http::string_body> parser;
  Caller caller;
  std::array<char, kReadBytes> ignored{};
};

Listener::Connection::Connection(Listener& listener, int64_t number, tcp::socket socket, size_t max_body_bytes)
    : listener_(listener), number_(number), socket_(std::move(socket)), input_(new Input{max_body_bytes}) {
  input_->buffer.reserve(kReadBytes);
  input_->parser.header_limit(kMaxHeaderBytes);
  input_->parser.body_limit(max_body_bytes);
}

Listener::Connection::~Connection() {
  const std::scoped_lock lock(listener_.mutex_);
  listener_.connections_.erase(number_);
  listener_.left_.notify_all();
}

std::string Listener::Connection::header(const char* name) const { return std::string(input_->parser.get()[name]); }
std::string Listener::Connection::method() const { return std::string(input_->parser.get().method_string()); }
bool Listener::Connection::has_chunks() const { return input_->parser.get().version() >= 11; }

void Listener::Connection::read_header() {
  allow(kHeaderTime);
  http::async_read_header(socket_, input_->buffer, input_->parser, then(&Connection::on_header));
}

void Listener::Connection::on_header(Failure failure, size_t /*bytes*/) try {
  if (!has_arrived(failure)) return;
  const Caller& caller =
      input_->caller = {header("Host"), header("Origin"), header("Content-Type"), header("Authorization")};
  if (const std::string refusal = listener_.access_->refusal(caller); !refusal.empty()) throw ApiError(403, refusal);
  if (listener_.access_->is_allowed_page(caller)) {
    fields_ = fmt::format("Access-Control-Allow-Origin: {}\r\nVary: Origin\r\n", caller.origin);
    // A browser asks this, without the key, before it sends a page's request.
    if (method() == "OPTIONS") {
      fields_ += fmt::format("Access-Control-Allow-Methods: GET, POST\r\nAccess-Control-Allow-Headers: {}\r\n",
                             header("Access-Control-Request-Headers"));
      return respond({});
    }
  }
  const std::string target(input_->parser.get().target());
  route(unescaped(target.substr(0, target.find('?'))));
} catch (const ApiError& error) {
  refuse(error);
}

// False if the client has gone, and an ApiError if what it sent is at fault.
bool Listener::Connection::has_arrived(Failure failure) const {
  if (failure == http::error::header_limit) {
    throw ApiError(431, fmt::format("the request's header has more than {} bytes", kMaxHeaderBytes));
  }
  if (failure == http::error::body_limit) {
    throw ApiError(413, fmt::format("the request's body has more than {} bytes", input_->max_body_bytes));
  }
  const error_code end = http::error::end_of_stream;
  if (failure.category() == end.category() && failure != end) {
    throw ApiError(400, fmt::format("the request is not valid HTTP: {}", failure.message()));
  }
  return !failure && socket_.is_open();
}

void Listener::Connection::require_key() {
  if (!listener_.access_->admits(input_->caller)) ask_for_key("key");
}

void Listener::Connection::require_admin_key() {
  if (!input_->caller.origin.empty()) throw ApiError(403, "a web page may not make a request that needs the admin key");
  if (!listener_.access_->is_admin(input_->caller)) ask_for_key("admin key");
}

void Listener::Connection::ask_for_key(std::string_view noun) {
  fields_ += fmt::format("WWW-Authenticate: {}\r\n", listener_.scheme_);
  throw ApiError(
      401, fmt::format("expected the header 'Authorization: {} KEY' with the server's {}", listener_.scheme_, noun), "",
      "invalid_api_key");
}

void Listener::Connection::require_method(bool is_right, const char* expected) {
  if (is_right) return;
  fields_ += fmt::format("Allow: {}\r\n", expected);
  throw ApiError(405, fmt::format("the method is {:.20}; expected {}", method(), expected));
}

void Listener::Connection::show(const Page& page) {
  require_method(method() == "GET" || method() == "HEAD", "GET, HEAD");
  respond(page);
}

void Listener::Connection::read_body(std::function<void(std::string)> submit) {
  require_method(method() == "POST", "POST");
  if (boost::beast::iequals(header("Expect"), "100-continue")) {
    output_ += "HTTP/1.1 100 Continue\r\n\r\n";
    flush();
  }
  allow(kTransferTime);
  http::async_read(socket_, input_->buffer, input_->parser, then(&Connection::on_body, std::move(submit)));
}

void Listener::Connection::on_body(const std::function<void(std::string)>& submit, Failure failure,
                                   size_t /*bytes*/) try {
  if (!has_arrived(failure)) return;
  stage_ = Stage::queued;
  deadline_.cancel();
  watch();
  submit(std::exchange(input_->parser.get().body(), {}));
} catch (const ApiError& error) {
  refuse(error);
} catch (const Error& error) {
  refuse({400, error.what()});
}

void Listener::Connection::refuse(const ApiError& error) {
  on_refusal(error);
  respond_with(error);
}

void Listener::Connection::respond(const Page& page) {
  add_header(page.status, page.type, fmt::format("Content-Length: {}\r\n", page.body.size()));
  if (method() != "HEAD") output_ += page.body;
  end();
}

void Listener::Connection::add_header(int status, std::string_view type, std::string_view framing) {
  output_ += fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nConnection: close\r\n{}{}\r\n", status,
                         std::string(http::obsolete_reason(http::int_to_status(status))), type, fields_, framing);
}

void Listener::Connection::end() {
  const bool is_watched = std::exchange(stage_, Stage::ending) != Stage::reading;
  allow(kTransferTime);
  flush();
  if (!is_watched) watch();
}

void Listener::Connection::flush() {
  if (!sending_.empty()) return;
  if (!output_.empty()) {
    sending_.swap(output_);
    asio::async_write(socket_, asio::buffer(sending_), then(&Connection::on_sent));
  } else if (stage_ == Stage::ending) {
    stage_ = Stage::sent;
    shutdown(socket_.native_handle(), SHUT_WR);
    allow(kLingerTime);
    advance();
  }
}

void Listener::Connection::on_sent(Failure failure, size_t /*bytes*/) {
  sending_.clear();
  failure ? drop() : flush();
}

// Only a read notices that the client has left. Whatever it still sends is thrown away.
void Listener::Connection::watch(Failure failure, size_t /*bytes*/) {
  failure ? drop() : socket_.async_read_some(asio::buffer(input_->ignored), then(&Connection::watch));
}

void Listener::Connection::allow(Clock::duration time) {
  deadline_.expires_after(time);
  deadline_.async_wait([weak = weak_from_this()](error_code cancelled) {
    if (const auto self = weak.lock(); self && !cancelled) self->drop();
  });
}

void Listener::Connection::advance() {
  if (listener_.is_closing() && (stage_ == Stage::reading || stage_ == Stage::sent)) drop();
}

void Listener::Connection::drop() { boost::beast::close_socket(socket_); }

}  // namespace tachy::serve
