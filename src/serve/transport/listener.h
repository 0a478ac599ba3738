// A port, the threads that serve it, and the connections that it has accepted, whatever they speak.
#pragma once

#include <atomic>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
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
#include "serve/transport/common.h"

namespace tachy::serve {

namespace asio = boost::asio;
using asio::ip::tcp;

// What a client has for the header of its request.
inline constexpr std::chrono::seconds kHeaderTime{10};

// Listens from its construction on, on threads of its own.
class Listener {
 public:
  // Its handlers own it, and run on its socket's strand.
  class Connection {
   public:
    Connection(Listener& listener, int64_t number) : listener_(listener), number_(number) {}
    Connection(const Connection&) = delete;
    Connection& operator=(const Connection&) = delete;
    virtual ~Connection();

    // These are called from any thread.
    virtual void start() = 0;
    virtual void wake() = 0;

   protected:
    Listener& listener_;
    const int64_t number_;
  };

  using Connect = std::function<std::shared_ptr<Connection>(Listener&, int64_t number, tcp::socket)>;

  // `scheme` is as for `Access`. `log` is called from any thread.
  Listener(ServerOptions options, std::string_view scheme, Log log, Connect connect);
  // Stops listening, wakes every connection, and gives them a moment to send what is due.
  ~Listener();

  void wake_all();
  // Runs a handler on this thread, if one is ready and this is not one of the listener's own.
  void lend_thread();

  [[nodiscard]] bool is_closing() const { return closing_; }
  [[nodiscard]] const Access& access() const { return *access_; }
  // Such as "127.0.0.1:8000".
  [[nodiscard]] std::string address() const;

 private:
  void listen(const ServerOptions& options, std::string_view scheme);
  void watch_signals(std::function<void()> on_signal);
  void accept();
  void admit(tcp::socket socket);
  void run_handlers(size_t (asio::io_context::*run)());

  std::optional<Access> access_;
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

}  // namespace tachy::serve
