// What a real policy does not do on demand: a device that fails, and a queue that fills before it is served.
#include "serve/openpi/service.h"

#include <arpa/inet.h>
#include <unistd.h>

#include <cmath>
#include <deque>
#include <future>
#include <thread>

#include "serve/openpi/server.h"
#include "serve/stand_in_policy.h"

namespace tachy::serve {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::StartsWith;

std::string http_get(const Server& server, const std::string& path) {
  const std::string url = server.url();
  const sockaddr_in address{AF_INET, htons(std::stoi(url.substr(url.rfind(':') + 1))), {htonl(INADDR_LOOPBACK)}};
  const int descriptor = socket(AF_INET, SOCK_STREAM, 0);
  EXPECT_EQ(connect(descriptor, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  const std::string request = "GET " + path + " HTTP/1.1\r\n\r\n";
  EXPECT_EQ(write(descriptor, request.data(), request.size()), std::ssize(request));
  std::string response(1 << 16, '\0');
  response.resize(recv(descriptor, response.data(), response.size(), MSG_WAITALL));
  close(descriptor);
  return response;
}

class ServiceTest : public testing::Test {
 protected:
  ServiceTest() {
    service.open(stand_in_policy("first", [this](auto batch) { return act(batch); }));
    policy = service.roster().hold();
  }

  struct Pending {
    std::string bytes;
    Exchange exchange;
    std::promise<void> done;
  };

  // The stand-in for a policy answers with the state's first value.
  Pending& begin(float first_value) {
    std::vector<float> state(8);
    state[0] = first_value;
    wire::MessageWriter writer;
    writer.map(3).text("base_0_rgb").array(std::vector<uint8_t>(75), {5, 5, 3}).text("state").array(state, {8});
    Pending& pending = all.emplace_back(writer.text("prompt").text("go").take());
    pending.exchange.policy = policy.get();
    pending.exchange.bytes = pending.bytes;
    service.begin(pending.exchange, [&pending] { pending.done.set_value(); });
    return pending;
  }
  std::vector<Outcome> echo(std::span<const Observation> batch) {
    batches.push_back(std::ssize(batch));
    std::vector<Outcome> outcomes;
    for (const Observation& one : batch) outcomes.push_back({std::vector(50 * 7, one.state[0]), "", std::ssize(batch)});
    return outcomes;
  }
  // The first action, or the error.
  std::string finish(Pending& pending) {
    pending.done.get_future().wait();
    const Reply reply = service.finish(pending.exchange);
    if (reply.is_error) return reply.bytes;
    return fmt::format("{}", read_floats(std::get<ArrayView>(wire::Message(reply.bytes).fields()[0].value))[0]);
  }
  void drain(Act chosen) {
    act = std::move(chosen);
    service.stop();
    service.run();
  }

  std::vector<std::string> errors;
  Act act;
  Service service{{.max_batch = 3}, [this](auto kind, auto message) {
                    if (kind == "error") errors.emplace_back(message);
                  }};
  Roster::Hold policy;
  std::deque<Pending> all;
  std::vector<int64_t> batches;
};

TEST_F(ServiceTest, WhatWaitsTogetherRunsTogetherAndIsServedBeforeTheEnd) {
  for (int i = 0; i < 8; ++i) begin(static_cast<float>(i));
  all[4].exchange.job.abandoned = true;
  EXPECT_THAT(service.metrics(0), HasSubstr("tachy_queued_requests 8\n"));
  drain([&](auto batch) { return echo(batch); });
  EXPECT_THAT(batches, ElementsAre(3, 2, 2));
  for (int i = 0; i < 8; ++i) EXPECT_EQ(finish(all[i]), i == 4 ? "" : std::to_string(i));
  EXPECT_THAT(service.metrics(0), HasSubstr("{status=\"abandoned\"} 1\n"));
  EXPECT_EQ(finish(begin(0)), "the server is shutting down");
}

TEST_F(ServiceTest, NeverSendsActionsThatAreNotFinite) {
  begin(0);
  begin(1);
  drain([&](auto batch) {
    std::vector<Outcome> outcomes = echo(batch);
    outcomes[0].actions.back() = INFINITY;
    return outcomes;
  });
  EXPECT_EQ(finish(all[0]), "the actions hold NaN or infinity");
  EXPECT_EQ(finish(all[1]), "1");
}

TEST_F(ServiceTest, ADeviceErrorFailsEveryRequestFromThenOnAndTheHealthCheck) {
  const Server server(service, {.port = 0});
  act = [&](std::span<const Observation> batch) {
    if (batch[0].state[0] == 1) throw std::bad_alloc();
    if (batch[0].state[0] == 2) throw DeviceError("an illegal address");
    return echo(batch);
  };
  const std::jthread worker([&] { service.run(); });
  EXPECT_THAT(finish(begin(1)), HasSubstr("could not run the request"));
  EXPECT_EQ(finish(begin(0)), "0");
  EXPECT_THAT(http_get(server, "/healthz"), StartsWith("HTTP/1.1 200"));

  EXPECT_THAT(finish(begin(2)), EndsWith("must be restarted: an illegal address"));
  EXPECT_THAT(finish(begin(0)), EndsWith("an illegal address"));
  EXPECT_THAT(http_get(server, "/healthz"), AllOf(StartsWith("HTTP/1.1 503"), EndsWith("an illegal address\n")));
  EXPECT_THAT(http_get(server, "/metrics"), AllOf(HasSubstr("tachy_healthy 0\n"), HasSubstr("\"failed\"} 3\n")));
  EXPECT_THAT(batches, ElementsAre(1));
  EXPECT_EQ(errors.size(), 2);
  service.stop();
}

}  // namespace
}  // namespace tachy::serve
