// Beast is slow to compile, so few files include it.
#include "serve/openpi/server.h"

#include <boost/beast/core.hpp>
#include <boost/beast/http.hpp>
#include <boost/beast/websocket.hpp>
#include <deque>
#include <nlohmann/json.hpp>

#include "serve/transport/listener.h"

namespace tachy::serve {
namespace {

namespace beast = boost::beast;
namespace http = beast::http;
namespace websocket = beast::websocket;
using beast::error_code;

// Websockets and requests to /v1/run. Each has at most one request in the service's queue, so this bounds the queue
// too.
constexpr int64_t kMaxClients = 64;
// Reading goes on while a request runs, since only reading answers pings. It pauses when so many messages wait.
constexpr size_t kMaxUnanswered = 8;
// A message over the service's limit is dropped as it arrives, and refused. One over this limit ends the connection.
constexpr size_t kMaxDroppedBytes = size_t{1} << 30;
constexpr size_t kReadBytes = size_t{1} << 20;
constexpr size_t kMaxSpareBytes = size_t{8} << 20;

// The header in which a client names the policy that it began its episode with.
constexpr auto kPolicyHeader = "Tachy-Policy";
constexpr auto kNewest = "newest";

// What the connections share.
struct Hub {
  Service& service;
  std::atomic<int64_t> clients = 0;
};

// One HTTP request, or one websocket.
class PolicyConnection : public Listener::Connection {
 public:
  PolicyConnection(Listener& listener, int64_t number, tcp::socket socket, Hub& hub)
      : Connection(listener, number, std::move(socket), kMaxMessageBytes), hub_(hub) {}
  ~PolicyConnection() override { free_slot(); }

 private:
  enum class Websocket : uint8_t { none, ungreeted, open, closed };

  struct Incoming {
    beast::flat_buffer buffer;
    size_t size = 0;  // With what was dropped.
    bool text = false;
    Clock::time_point received;
  };

  void route(const std::string& path) override {
    http::request<http::empty_body> handshake(http::string_to_verb(method()), "/", has_chunks() ? 11 : 10);
    for (const char* name : {"Host", "Connection", "Upgrade", "Sec-WebSocket-Key", "Sec-WebSocket-Version"}) {
      if (const std::string value = header(name); !value.empty()) handshake.set(name, value);
    }
    if (websocket::is_upgrade(handshake)) return upgrade(handshake);
    if (path == "/healthz") return show(hub_.service.health());
    if (path == "/metrics") return show(metrics_page(hub_.service.metrics(hub_.clients)));
    if (path == "/v1/load") return load();
    if (path != "/v1/run")
      throw ApiError(404, "expected a websocket, /v1/run, /v1/load, /healthz or /metrics", "", "unknown_url");
    require_key();
    if (method() != "POST") {
      if (!hub_.service.is_open()) throw ApiError(503, hub_.service.trouble());
      return show({200, named_policy()->description, kJson});
    }
    if (hub_.service.roster().can_load() && header(kPolicyHeader).empty()) {
      throw ApiError(428,
                     fmt::format("this server's policy can be replaced; expected the header '{0}: {1}' in an "
                                 "episode's first request, and then '{0}:' with that reply's 'policy'",
                                 kPolicyHeader, kNewest),
                     "", "policy_required");
    }
    count_client();
    read_body([this](std::string body) {
      body_ = std::move(body);
      advance();
    });
  }

  [[nodiscard]] Roster::Hold named_policy() const {
    const std::string name = header(kPolicyHeader);
    Roster::Hold policy = hub_.service.roster().hold(name);
    if (name.empty() || name == kNewest || name == policy->identity) return policy;
    throw ApiError(410,
                   fmt::format("the policy '{:.40}' is not loaded; begin a new episode with '{}: {}'", name,
                               kPolicyHeader, kNewest),
                   "", "policy_gone");
  }

  void load() {
    if (!hub_.service.roster().can_load()) {
      throw ApiError(404, "this server loads no other checkpoint; start it with --admin-key-file", "", "unknown_url");
    }
    require_admin_key();
    read_body([this](const std::string& body) {
      hub_.service.load(body, [this, alive = shared_from_this()](const LoadResult& result) {
        post(&PolicyConnection::finish_load, result);
      });
    });
  }

  void finish_load(const LoadResult& result) {
    if (result.error) return respond_with(*result.error);
    respond({200, dump({{"policy", result.identity}, {"previous", result.previous}}), kJson});
  }

  // A websocket's client sees only the status.
  void on_refusal(const ApiError& error) override {
    if (error.status == 403) hub_.service.log_once("refused", error.what());
  }

  void count_client() {
    counted_ = true;
    if (++hub_.clients <= kMaxClients) return;
    free_slot();
    const std::string full =
        fmt::format("a client was turned away: the limit is {} websockets and requests", kMaxClients);
    hub_.service.log_once("warning", full);
    throw ApiError(503, full, "", "queue_full");
  }

  // A connection that has had its last answer may linger for seconds.
  void free_slot() { hub_.clients -= std::exchange(counted_, false) ? 1 : 0; }

  void upgrade(const http::request<http::empty_body>& handshake) {
    require_key();
    count_client();
    stage_ = Stage::streaming;
    stream_.read_message_max(kMaxDroppedBytes);
    stream_.auto_fragment(false);
    stream_.async_accept(handshake, then(&PolicyConnection::on_upgraded));
  }

  void on_upgraded(error_code failure) {
    if (failure || websocket_ == Websocket::closed) return;
    deadline_.cancel();
    websocket_ = Websocket::ungreeted;
    advance();
  }

  // Starts whatever can be started. One read and one exchange are under way at most, so replies keep their order.
  void advance() override {
    Connection::advance();
    if (stage_ == Stage::queued && body_ && socket_.is_open() && !exchange_ && hub_.service.is_open()) take_body();
    if (websocket_ != Websocket::ungreeted && websocket_ != Websocket::open) return;
    if (!busy_) {
      if (listener_.is_closing()) return close();
      if (websocket_ == Websocket::ungreeted && hub_.service.is_open()) {
        websocket_ = Websocket::open;
        policy_ = hub_.service.roster().hold(header(kPolicyHeader));
        send({policy_->metadata});
      } else if (websocket_ == Websocket::open && !unanswered_.empty()) {
        take_message();
      }
    }
    if (!reading_ && has_room()) read();
  }

  [[nodiscard]] bool has_room() const {
    size_t bytes = 0;
    for (const Incoming& message : unanswered_) bytes += message.buffer.size();
    return unanswered_.size() < kMaxUnanswered && bytes <= kMaxMessageBytes;
  }

  void read() {
    reading_ = true;
    // Fresh memory costs a page fault every 4 kB, so the last message's is used again.
    if (incoming_.buffer.capacity() == 0) incoming_.buffer = std::move(spare_);
    stream_.async_read_some(incoming_.buffer, kReadBytes, then(&PolicyConnection::on_read));
  }

  void on_read(error_code failure, size_t bytes) {
    reading_ = false;
    if (failure) return drop();
    incoming_.size += bytes;
    if (incoming_.size > kMaxMessageBytes) incoming_.buffer = beast::flat_buffer();
    if (stream_.is_message_done()) {
      incoming_.text = stream_.got_text();
      incoming_.received = Clock::now();
      unanswered_.push_back(std::exchange(incoming_, {}));
    }
    advance();
  }

  void take_body() try {
    policy_ = named_policy();
    exchange_.emplace().is_json = is_json();
    begin_exchange(*body_, Clock::now());
  } catch (const ApiError& error) {
    free_slot();
    respond_with(error);
  }

  void take_message() {
    busy_ = true;
    const Incoming& message = unanswered_.front();
    Exchange& exchange = exchange_.emplace();
    if (message.size > kMaxMessageBytes) {
      exchange.refusal =
          fmt::format("the message has {} bytes; expected at most {}. Send uint8, smaller or JPEG frames", message.size,
                      kMaxMessageBytes);
    } else if (message.text) {
      exchange.refusal = "the message is text; expected a binary frame of msgpack";
    }
    begin_exchange({static_cast<const char*>(message.buffer.data().data()), message.buffer.size()}, message.received);
  }

  void begin_exchange(std::string_view bytes, Clock::time_point received) {
    exchange_->policy = policy_.get();
    exchange_->bytes = bytes;
    exchange_->connection = number_;
    exchange_->received = received;
    exchange_->previous_total = previous_total_;
    hub_.service.begin(*exchange_, [this, alive = shared_from_this()] {
      post(&PolicyConnection::finish_exchange);
      // If the device's thread has nothing else to do, it can send a reply sooner than another thread can wake.
      if (hub_.service.is_idle()) listener_.lend_thread();
    });
  }

  void finish_exchange() {
    Reply reply = hub_.service.finish(*exchange_);
    if (websocket_ == Websocket::open) return send(std::move(reply));
    if (stage_ != Stage::queued) return;
    free_slot();
    const int failure = hub_.service.trouble().empty() ? 500 : 503;
    if (reply.is_error) return respond_with({exchange_->job.status == Status::refused ? 400 : failure, reply.bytes});
    respond({200, std::move(reply.bytes), is_json() ? kJson : kMsgpack});
  }

  void send(Reply reply) {
    busy_ = true;
    reply_ = std::move(reply);
    stream_.text(reply_.is_error);
    stream_.async_write(asio::buffer(reply_.bytes), then(&PolicyConnection::on_written));
  }

  void on_written(error_code failure, size_t /*bytes*/) {
    busy_ = false;
    if (failure) return drop();
    if (exchange_) {
      if (!reply_.is_error) previous_total_ = Clock::now() - exchange_->received;
      exchange_.reset();
      if (beast::flat_buffer& used = unanswered_.front().buffer; used.capacity() <= kMaxSpareBytes) {
        spare_ = std::move(used);
        spare_.clear();
      }
      unanswered_.pop_front();
    }
    advance();
  }

  void close() {
    websocket_ = Websocket::closed;
    stream_.async_close(websocket::close_code::going_away, [self = shared_from_this()](error_code) {});
  }

  void drop() override {
    websocket_ = Websocket::closed;
    if (exchange_) exchange_->job.abandoned = true;
    Connection::drop();
  }

  Hub& hub_;
  bool counted_ = false;
  Roster::Hold policy_;              // The only one that this connection ever uses.
  std::optional<std::string> body_;  // Of a request to /v1/run.

  websocket::stream<tcp::socket&, /*deflateSupported=*/false> stream_{socket_};
  Websocket websocket_ = Websocket::none;
  bool reading_ = false;
  Incoming incoming_;
  beast::flat_buffer spare_;
  std::deque<Incoming> unanswered_;

  bool busy_ = false;  // With the greeting, or with the first unanswered message.
  std::optional<Exchange> exchange_;
  Reply reply_;
  std::optional<Clock::duration> previous_total_;
};

}  // namespace

struct Server::Parts {
  Parts(Service& service, ServerOptions options)
      : hub{service},
        listener(
            std::move(options), "Api-Key",
            [&](std::string_view kind, std::string_view text) { service.log_once(kind, std::string(text)); },
            [this](Listener& owner, int64_t number, tcp::socket socket) {
              return std::make_shared<PolicyConnection>(owner, number, std::move(socket), hub);
            }) {}

  Hub hub;
  Listener listener;
};

Server::Server(Service& service, ServerOptions options)
    : parts_(std::make_unique<Parts>(service, std::move(options))) {}

Server::~Server() = default;

void Server::greet() { parts_->listener.wake_all(); }

std::string Server::url() const { return "ws://" + parts_->listener.address(); }

}  // namespace tachy::serve
