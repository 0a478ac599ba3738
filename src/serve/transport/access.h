// Whom a server answers. A key keeps other machines out. Web pages need rules of their own: a browser lets any page
// open a websocket or post to this machine, and a page whose name is pointed at this machine can read the replies too.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "serve/transport/common.h"

namespace tachy::serve {

// The fields of a request's header that say who sends it. One that is absent is empty.
struct Caller {
  std::string host;
  std::string origin;
  std::string content_type;
  std::string authorization;
};

class Access {
 public:
  // `scheme` stands before the key in a request, such as "Bearer". Throws if the options are malformed, or would let
  // other machines in with no key and without saying so.
  Access(const ServerOptions& options, std::string_view scheme, bool is_loopback);

  // Why the request gets status 403, or empty.
  [[nodiscard]] std::string refusal(const Caller& caller) const;
  // Whether the server has no key, or the caller has given it.
  [[nodiscard]] bool admits(const Caller& caller) const;
  // Whether the server has an admin key, and the caller has given it.
  [[nodiscard]] bool is_admin(const Caller& caller) const;
  // Whether the caller is a web page that may read the reply.
  [[nodiscard]] bool is_allowed_page(const Caller& caller) const;

 private:
  std::optional<std::string> authorization_;
  std::optional<std::string> admin_authorization_;
  bool is_loopback_;
  std::set<std::string> origins_;
  std::set<std::string> names_;  // By which this server is known, beside its addresses.
};

}  // namespace tachy::serve
