// GR00T's protocol, over ZeroMQ: a second door to a policy's service.
#pragma once

#include <memory>
#include <string>

#include "serve/openpi/service.h"

namespace tachy::serve::groot {

// Listens from its construction on, on a thread of its own. The service must outlive it.
class Server {
 public:
  Server(Service& service, const ServerOptions& options);
  // Sends the replies that are due. The service must have no work left.
  ~Server();

  // Call it once the service is open: clients have waited until then.
  void greet();

  // Such as "tcp://127.0.0.1:5555".
  [[nodiscard]] std::string url() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace tachy::serve::groot
