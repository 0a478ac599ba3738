// The network's side of a service: openpi's websocket, /healthz and /metrics on one port.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "serve/service.h"

namespace tachy::serve {

struct ServerOptions {
  std::string host = "127.0.0.1";
  uint16_t port = 8000;  // 0 takes a free one.
  std::optional<std::string> api_key;
  // Called on the first SIGTERM or SIGINT, from any thread. A second one has its usual effect.
  std::function<void()> on_signal;
};

// Listens from its construction on, on threads of its own. The service must outlive it.
class Server {
 public:
  Server(Service& service, ServerOptions options);
  // Stops listening, sends the replies that are due, and closes every connection. The service must have no work left.
  ~Server();

  // Call it once the service is open: it greets the clients that have been waiting.
  void greet();

  // Such as "ws://127.0.0.1:8000".
  [[nodiscard]] std::string url() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace tachy::serve
