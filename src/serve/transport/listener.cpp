#include "serve/transport/listener.h"

#include <netinet/tcp.h>

#include <boost/asio/post.hpp>

#include "core/error.h"

namespace tachy::serve {
namespace {

using boost::system::error_code;
using namespace std::chrono_literals;

// They decode requests and write records, so a few keep one slow request from holding up the others.
constexpr int kThreads = 4;
constexpr size_t kMaxSockets = 256;
constexpr auto kClosingTime = 2s;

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

}  // namespace

Listener::Connection::~Connection() {
  const std::scoped_lock lock(listener_.mutex_);
  listener_.connections_.erase(number_);
  listener_.left_.notify_all();
}

Listener::Listener(ServerOptions options, std::string_view scheme, Log log, Connect connect)
    : log_(std::move(log)), connect_(std::move(connect)), context_(kThreads) {
  listen(options, scheme);
  if (options.on_signal) watch_signals(std::move(options.on_signal));
  accept();
  for (int i = 0; i < kThreads; ++i) {
    threads_.emplace_back([this] {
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
    if (const auto connection = weak.lock()) connection->wake();
  }
}

void Listener::lend_thread() {
  if (!context_.get_executor().running_in_this_thread()) run_handlers(&asio::io_context::poll_one);
}

std::string Listener::address() const {
  const std::string host = endpoint_.address().to_string();
  return fmt::format("{}:{}", endpoint_.address().is_v6() ? "[" + host + "]" : host, endpoint_.port());
}

void Listener::listen(const ServerOptions& options, std::string_view scheme) {
  try {
    const tcp::endpoint wanted =
        tcp::resolver(context_).resolve(options.host, std::to_string(options.port)).begin()->endpoint();
    access_.emplace(options, scheme, wanted.address().is_loopback());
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
  connection->start();
}

// A handler that runs out of memory takes only its own connection with it.
void Listener::run_handlers(size_t (asio::io_context::*run)()) {
  try {
    (context_.*run)();
  } catch (const std::exception& error) {
    log_("error", fmt::format("a connection failed: {}", error.what()));
  }
}

}  // namespace tachy::serve
