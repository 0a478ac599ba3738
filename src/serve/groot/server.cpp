#include "serve/groot/server.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <cstring>
#include <deque>
#include <list>
#include <thread>
#include <zmq_addon.hpp>

#include "serve/groot/protocol.h"
#include "serve/transport/access.h"
#include "serve/transport/scheduling.h"

namespace tachy::serve::groot {
namespace {

// As on the other port.
constexpr size_t kMaxCalls = 64;
constexpr int64_t kMaxPeers = 256;
constexpr int kMaxUnread = 2;
constexpr int kHandshakeMs = 10'000;
constexpr int kClosingMs = 2'000;

constexpr auto kScheme = "Api-Key";
constexpr auto kMonitor = "inproc://connections";
constexpr auto kAuthenticator = "inproc://zeromq.zap.01";

// A get_action that waits for the service.
struct Pending {
  zmq::multipart_t frames;  // The envelope, and then the call's bytes.
  std::optional<Call> call;
  Roster::Hold policy;
  std::vector<std::string> requests;
  std::deque<Exchange> exchanges;
  std::atomic<size_t> unfinished = 0;
};

boost::asio::ip::address address_of(const std::string& host) {
  boost::asio::io_context context;
  return boost::asio::ip::tcp::resolver(context).resolve(host, "0").begin()->endpoint().address();
}

// Recordings tell robots apart by it. Each row of a batch is a robot, and the other port counts from 1.
int64_t connection_of(std::string_view peer, size_t row) {
  return (int64_t{1} << 40) + static_cast<uint32_t>(std::hash<std::string_view>()(peer)) * kMaxBatch +
         static_cast<int64_t>(row);
}

// Wakes a poll from any thread. A callback of the service may hold it for longer than the server lives.
class Bell {
 public:
  Bell() = default;
  Bell(const Bell&) = delete;
  Bell& operator=(const Bell&) = delete;
  ~Bell() { close(descriptor); }

  void ring() const { eventfd_write(descriptor, 1); }
  void silence() const {
    eventfd_t rings = 0;
    eventfd_read(descriptor, &rings);
  }

  const int descriptor = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
};

}  // namespace

class Server::Loop {
 public:
  Loop(Service& service, const ServerOptions& options, const boost::asio::ip::address& address)
      : service_(service), access_(options, kScheme, address.is_loopback()) {
    authenticator_.bind(kAuthenticator);
    zmq_socket_monitor(socket_.handle(), kMonitor, ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED);
    monitor_.set(zmq::sockopt::rcvhwm, 0);
    monitor_.connect(kMonitor);
    // With an authenticator, ZeroMQ also refuses its first framing, which a web page's HTTP request could pass for.
    socket_.set(zmq::sockopt::zap_domain, "tachy");
    socket_.set(zmq::sockopt::maxmsgsize, static_cast<int64_t>(kMaxMessageBytes));
    socket_.set(zmq::sockopt::rcvhwm, kMaxUnread);
    socket_.set(zmq::sockopt::handshake_ivl, kHandshakeMs);
    socket_.set(zmq::sockopt::linger, kClosingMs);
    socket_.set(zmq::sockopt::tcp_keepalive, 1);
    socket_.set(zmq::sockopt::tcp_keepalive_idle, 30);
    socket_.set(zmq::sockopt::tcp_keepalive_intvl, 10);
    socket_.set(zmq::sockopt::ipv6, address.is_v6());
    socket_.bind(fmt::format(fmt::runtime(address.is_v6() ? "tcp://[{}]:{}" : "tcp://{}:{}"), address.to_string(),
                             options.port));
    url = socket_.get(zmq::sockopt::last_endpoint);
    thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
  }

  std::string url;
  const std::shared_ptr<const Bell> bell = std::make_shared<Bell>();

 private:
  void run(const std::stop_token& stop) {
    use_time_slice(kNetworkSlice);
    const std::stop_callback wake(stop, [this] { bell->ring(); });
    while (!stop.stop_requested() || !pending_.empty()) {
      try {
        take_turn();
      } catch (const std::exception& error) {
        const auto* own = dynamic_cast<const zmq::error_t*>(&error);
        if (own == nullptr || own->num() != EINTR)
          service_.log_once("error", fmt::format("a call failed: {}", error.what()));
      }
    }
    zmq_socket_monitor(socket_.handle(), nullptr, 0);
  }

  void take_turn() {
    std::vector<zmq::pollitem_t> sources{
        {nullptr, bell->descriptor, ZMQ_POLLIN}, {monitor_, 0, ZMQ_POLLIN}, {authenticator_, 0, ZMQ_POLLIN}};
    if (service_.is_open()) sources.push_back({socket_, 0, ZMQ_POLLIN});
    zmq::poll(sources);
    bell->silence();
    count_peers();
    if (zmq::multipart_t frames; frames.recv(authenticator_, ZMQ_DONTWAIT)) admit(frames);
    if (zmq::multipart_t frames; service_.is_open() && frames.recv(socket_, ZMQ_DONTWAIT)) take(std::move(frames));
    for (auto each = pending_.begin(); each != pending_.end();) {
      if (each++->unfinished > 0) continue;
      std::list<Pending> done;
      done.splice(done.end(), pending_, std::prev(each));
      reply(done.front().frames, answer(done.front()));
    }
  }

  void count_peers() {
    for (zmq::multipart_t frames; frames.recv(monitor_, ZMQ_DONTWAIT);) {
      uint16_t event = 0;
      std::memcpy(&event, frames.front().data(), sizeof event);
      peers_ += event == ZMQ_EVENT_ACCEPTED ? 1 : -1;
    }
  }

  // The reply is its protocol's version, the request's id, a status with its text, and a user with its properties.
  void admit(const zmq::multipart_t& request) {
    const bool has_room = peers_ <= kMaxPeers;
    if (!has_room)
      service_.log_once("warning", fmt::format("a client was turned away: the limit is {} over ZeroMQ", kMaxPeers));
    zmq::multipart_t frames;
    for (const std::string& text :
         std::vector<std::string>{"1.0", request[1].to_string(), has_room ? "200" : "300", "", "", ""}) {
      frames.addstr(text);
    }
    frames.send(authenticator_);
  }

  void take(zmq::multipart_t frames) {
    std::list<Pending> fresh(1);
    Pending& pending = fresh.front();
    pending.frames = std::move(frames);
    try {
      if (const std::optional<std::string> at_once = read(pending)) return reply(pending.frames, *at_once);
    } catch (const Error& error) {
      return reply(pending.frames, refusal(error.what()));
    }
    pending.unfinished = pending.requests.size();
    pending_.splice(pending_.end(), fresh);
    const Clock::time_point received = Clock::now();
    for (const std::string& request : pending.requests) {
      Exchange& exchange = pending.exchanges.emplace_back();
      exchange.policy = pending.policy.get();
      exchange.bytes = request;
      exchange.connection = connection_of(pending.frames.front().to_string_view(), pending.exchanges.size() - 1);
      exchange.received = received;
      service_.begin(exchange, [&unfinished = pending.unfinished, bell = bell] {
        if (--unfinished == 0) bell->ring();
      });
    }
  }

  // The reply, unless the call has requests for the service.
  std::optional<std::string> read(Pending& pending) const {
    const Call& call = pending.call.emplace(pending.frames.back().to_string_view());
    if (!access_.admits({.authorization = fmt::format("{} {}", kScheme, call.token())})) {
      throw Error("expected 'api_token' with the server's key");
    }
    pending.policy = service_.roster().hold();
    const PolicySpec& spec = pending.policy->processor.spec();
    const std::string endpoint = call.endpoint();
    if (endpoint == "ping") return pong();
    if (endpoint == "reset") return reset_info();
    if (endpoint == "get_modality_config") return modality_configs(spec);
    if (endpoint == "kill") throw Error("no client may kill this server; send it SIGTERM");
    if (endpoint != "get_action") {
      throw Error("the endpoint is '{:.100}'; expected get_action, get_modality_config, ping or reset", endpoint);
    }
    if (pending_.size() >= kMaxCalls) throw Error("the server is full: the limit is {} calls that wait", kMaxCalls);
    pending.requests = call.requests(spec);
    return std::nullopt;
  }

  std::string answer(Pending& pending) {
    std::vector<float> chunks;
    std::vector<std::string> warnings;
    std::optional<std::string> error;
    for (size_t row = 0; row < pending.exchanges.size(); ++row) {
      Exchange& exchange = pending.exchanges[row];
      const Reply own = service_.finish(exchange);
      if (own.is_error && !error)
        error = pending.exchanges.size() > 1 ? fmt::format("row {}: {}", row, own.bytes) : own.bytes;
      chunks.insert(chunks.end(), exchange.job.outcome.actions.begin(), exchange.job.outcome.actions.end());
      for (const std::string& warning : exchange.warnings) {
        if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
      }
    }
    return error ? refusal(*error) : pending.call.value().answer(chunks, warnings, pending.policy->processor.spec());
  }

  // A router drops what a client that has gone, or that does not read, has no room for.
  void reply(zmq::multipart_t& frames, const std::string& bytes) {
    frames.remove();
    frames.addstr(bytes);
    frames.send(socket_);
  }

  Service& service_;
  const Access access_;
  zmq::context_t context_;
  zmq::socket_t authenticator_{context_, zmq::socket_type::rep};
  zmq::socket_t monitor_{context_, zmq::socket_type::pair};
  zmq::socket_t socket_{context_, zmq::socket_type::router};
  int64_t peers_ = 0;
  std::list<Pending> pending_;
  std::jthread thread_;
};

Server::Server(Service& service, const ServerOptions& options) try
    : loop_(std::make_unique<Loop>(service, options, address_of(options.host))) {
} catch (const zmq::error_t& error) {
  throw Error("cannot listen on {} port {}: {}; choose another --groot-port", options.host, options.port, error.what());
}

Server::~Server() = default;

void Server::greet() { loop_->bell->ring(); }

std::string Server::url() const { return loop_->url; }

}  // namespace tachy::serve::groot
