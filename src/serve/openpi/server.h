// The network's side of a service: openpi's websocket, /v1/run, /v1/load, /healthz and /metrics on one port.
#pragma once

#include <memory>
#include <string>

#include "serve/openpi/service.h"

namespace tachy::serve {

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
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace tachy::serve
