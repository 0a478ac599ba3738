#include "serve/transport/access.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "core/error.h"

namespace tachy::serve {
namespace {

bool is_visible(std::string_view text) {
  return std::ranges::all_of(text, [](char c) { return c > ' ' && c <= '~'; });
}

// Takes the same time wherever the two differ.
bool same_secret(std::string_view given, std::string_view secret) {
  size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) difference |= static_cast<uint8_t>(given[i] ^ secret[i % secret.size()]);
  return difference == 0;
}

// The field of a header that gives the key.
std::string authorization_with(std::string_view scheme, const std::string& key, std::string_view noun) {
  if (key.empty() || !is_visible(key)) {
    throw Error("the {} is {}; expected letters, digits and punctuation of ASCII", noun,
                key.empty() ? "empty" : "not fit for an HTTP header");
  }
  return fmt::format("{} {}", scheme, key);
}

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

// "name:80" of "http://name:80", and nothing of an origin without a scheme, such as "null".
std::string authority_of(const std::string& origin) {
  const size_t end = origin.find("://");
  return end == std::string::npos ? "" : origin.substr(end + 3);
}

// "name" of "name:80", and "::1" of "[::1]:80".
std::string name_of(const std::string& authority) {
  if (authority.starts_with('[')) return authority.substr(1, authority.find(']') - 1);
  return authority.substr(0, authority.find(':'));
}

// As a browser writes it: in lower case, with no last slash, and without the scheme's usual port.
std::string canonical_origin(const std::string& given) {
  std::string origin = lower_case(given);
  if (origin.ends_with('/')) origin.pop_back();
  if ((origin.starts_with("http:") && origin.ends_with(":80")) ||
      (origin.starts_with("https:") && origin.ends_with(":443"))) {
    origin.erase(origin.rfind(':'));
  }
  return origin;
}

// Unlike a name, an address cannot be pointed at this machine by whoever owns a page.
bool is_address(const std::string& name) {
  in6_addr address{};
  return inet_pton(AF_INET, name.c_str(), &address) == 1 || inet_pton(AF_INET6, name.c_str(), &address) == 1;
}

std::string machine_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace

Access::Access(const ServerOptions& options, std::string_view scheme, bool is_loopback)
    : is_loopback_(is_loopback),
      names_{"localhost", "host.docker.internal", lower_case(machine_name()), lower_case(options.host)} {
  if (options.admin_key) {
    admin_authorization_ = authorization_with(scheme, *options.admin_key, "admin key");
    if (options.admin_key == options.api_key) {
      throw Error("the admin key is the API key, which every robot has; expected a key of its own");
    }
  }
  if (options.api_key) {
    authorization_ = authorization_with(scheme, *options.api_key, "API key");
  } else if (!is_loopback && !options.no_api_key) {
    throw Error(
        "--host {} lets other machines in, and there is no API key; give one in TACHY_API_KEY or --api-key-file, or "
        "pass --no-api-key to answer anyone who can reach the port",
        options.host);
  }
  for (const std::string& given : options.allowed_origins) {
    const std::string origin = canonical_origin(given);
    const std::string authority = authority_of(origin);
    if (authority.empty() || authority.find_first_of("/*?#@,") != std::string::npos || !is_visible(origin)) {
      throw Error("--allow-origin is '{}'; expected a scheme and a host with no path, such as http://localhost:3000",
                  given);
    }
    origins_.insert(origin);
    names_.insert(name_of(authority));
  }
}

std::string Access::refusal(const Caller& caller) const {
  const std::string host = lower_case(caller.host);
  const bool has_key = (authorization_ && admits(caller)) || is_admin(caller);
  const bool is_known = has_key || is_address(name_of(host)) || names_.contains(name_of(host));
  // Other machines may know the server by any name. A page that has borrowed one still gives itself away by its origin.
  if (is_loopback_ && !host.empty() && !is_known) {
    return fmt::format(
        "the request is for the host '{0:.200}'; expected an address, localhost or this machine's name. If a proxy has "
        "that name, start the server with --allow-origin http://{0:.200}",
        caller.host);
  }
  if (is_allowed_page(caller)) return "";
  // Some websocket libraries give the server's own address as their origin. No page is there.
  if (!caller.origin.empty() && !(is_known && !host.empty() && authority_of(lower_case(caller.origin)) == host)) {
    return fmt::format(
        "the request comes from a web page at '{:.200}'; to let that in, start the server with --allow-origin",
        caller.origin);
  }
  // The only type in which a page's form can send JSON, which older browsers do without an origin.
  if (!has_key && lower_case(caller.content_type).starts_with("text/plain")) {
    return "the request is text/plain, which any web page can send; expected Content-Type: application/json";
  }
  return "";
}

bool Access::admits(const Caller& caller) const {
  return !authorization_ || same_secret(caller.authorization, *authorization_);
}

bool Access::is_admin(const Caller& caller) const {
  return admin_authorization_ && same_secret(caller.authorization, *admin_authorization_);
}

bool Access::is_allowed_page(const Caller& caller) const { return origins_.contains(canonical_origin(caller.origin)); }

}  // namespace tachy::serve
