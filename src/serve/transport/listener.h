// A port, the threads that serve it, and the connections that it has accepted. Each begins with HTTP.
#pragma once

#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "serve/transport/access.h"
#include "serve/transport/bodies.h"
#include "serve/transport/monitoring.h"

namespace tachy::serve {

namespace asio = boost::asio;
using asio::ip::tcp;

// Listens from its construction on, on threads of its own.
class Listener {
 public:
  class Connection;
  using Connect = std::function<std::shared_ptr<Connection>(Listener&, int64_t number, tcp::socket)>;

  // `scheme` is as for `Access`. `log` is called from any thread.
  Listener(ServerOptions options, std::string_view scheme, Log log, Connect connect);
  // Stops listening, wakes every connection, and gives them a moment to send what is due.
  ~Listener();

  void wake_all();
  // Runs a handler on this thread, if one is ready and this is not one of the listener's own.
  void lend_thread();

  [[nodiscard]] bool is_closing() const { return closing_; }
  // Such as "127.0.0.1:8000".
  [[nodiscard]] std::string address() const;

 private:
  void listen(const ServerOptions& options);
  void watch_signals(std::function<void()> on_signal);
  void accept();
  void admit(tcp::socket socket);
  void run_handlers(size_t (asio::io_context::*run)());

  std::optional<Access> access_;
  const std::string scheme_;
  const Log log_;
  const Connect connect_;
  std::atomic<bool> closing_ = false;

  // Before the context, whose pending handlers own connections.
  std::mutex mutex_;
  std::condition_variable left_;
  std::map<int64_t, std::weak_ptr<Connection>> connections_;

  asio::io_context context_;
  asio::strand<asio::io_context::executor_type> strand_ = asio::make_strand(context_);
  asio::executor_work_guard<asio::io_context::executor_type> keep_running_{context_.get_executor()};
  tcp::acceptor acceptor_{strand_};
  asio::steady_timer pause_{strand_};
  asio::signal_set signals_{strand_};
  tcp::endpoint endpoint_;
  int64_t accepted_ = 0;
  std::vector<std::jthread> threads_;
};

// One HTTP request and its reply. Its handlers own it, and run on its socket's strand.
class Listener::Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Listener& listener, int64_t number, tcp::socket socket, size_t max_body_bytes);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  virtual ~Connection();

 protected:
  enum class Stage : uint8_t { reading, queued, streaming, ending, sent };

  template <class Derived, class... Parameters>
  auto then(void (Derived::*method)(Parameters...), auto... arguments) {
    return std::bind_front(method, std::static_pointer_cast<Derived>(shared_from_this()), std::move(arguments)...);
  }
  // From any thread.
  void post(auto method, auto... arguments) { asio::post(strand_, then(method, std::move(arguments)...)); }

  // Is called once the header has passed the rules for web pages. It refuses with an ApiError, as `read_body`'s
  // `submit` may too.
  virtual void route(const std::string& path) = 0;
  virtual void on_refusal(const ApiError& error) = 0;
  // Is called when the listener wakes its connections.
  virtual void advance();
  virtual void flush();
  virtual void drop();

  [[nodiscard]] std::string header(const char* name) const;
  [[nodiscard]] std::string method() const;
  // Chunks let a client tell a whole stream from a broken one. Some proxies still speak HTTP/1.0, which has none.
  [[nodiscard]] bool has_chunks() const;
  [[nodiscard]] bool is_json() const { return header("Content-Type").find("msgpack") == std::string::npos; }
  void require_key();
  // No web page passes, even with the key and from an allowed origin.
  void require_admin_key();
  void show(const Page& page);
  void read_body(std::function<void(std::string body)> submit);

  void respond(const Page& page);
  void respond_with(const ApiError& error) { respond({error.status, error_body(error), kJson}); }
  void add_header(int status, std::string_view type, std::string_view framing);
  void end();

  Listener& listener_;
  const int64_t number_;
  tcp::socket socket_;
  const tcp::socket::executor_type strand_ = socket_.get_executor();
  asio::steady_timer deadline_{strand_};
  Stage stage_ = Stage::reading;
  // A reply moves down these.
  std::string output_;
  std::string sending_;

 private:
  friend Listener;
  struct Input;  // Beast is slow to compile, so few files include it.
  using Failure = boost::system::error_code;

  void read_header();
  void on_header(Failure failure, size_t bytes);
  void on_body(const std::function<void(std::string)>& submit, Failure failure, size_t bytes);
  [[nodiscard]] bool has_arrived(Failure failure) const;
  [[noreturn]] void ask_for_key(std::string_view noun);
  void require_method(bool is_right, const char* expected);
  void refuse(const ApiError& error);
  void on_sent(Failure failure, size_t bytes);
  void watch(Failure failure = {}, size_t bytes = 0);
  void allow(Clock::duration time);

  const std::unique_ptr<Input> input_;
  std::string fields_;  // Of the reply's header, beyond the usual ones.
};

}  // namespace tachy::serve
